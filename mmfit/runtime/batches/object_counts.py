"""How many objects the other files of a batch have, beside the dataset's most crowded one.

A batch made only of that file never occurs. So the worst batch is given the total that a run
exceeds with small odds, from the distribution of a sum of random files.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Iterator

import numpy as np

from mmfit.core.job import DataFacts, Histogram

RUNS = 100  # fewer than one of so many meets a more crowded batch
_LONG_RUN = 2**24  # samples, where the run's length is unknown: 140 epochs of COCO
_MOST_TOTALS = 2**20  # beyond this, objects are counted in bundles


def plausible_others(facts: DataFacts, batch_size: int, files: int, distinct: bool) -> int:
    """For batches of `files` random files, which cannot repeat if they are `distinct`."""
    if facts.objects_basis == 'bound' or files < 2 or facts.objects < 2:
        return facts.objects
    chance = 1 / RUNS / max(1, (facts.run_samples or _LONG_RUN) / batch_size)
    if facts.object_counts:
        total = max(_counted_total(each, files, chance, distinct) for each in facts.object_counts)
    else:
        total = max(_total(shares, files, chance) for shares in _likely_shapes(facts))
    others = max((total - facts.objects) / (files - 1), facts.likely_mean_objects)
    return min(math.ceil(others), facts.objects)


def describe_odds(facts: DataFacts, others: int) -> str:
    if facts.object_counts:
        basis = "by the dataset's counts, fewer than"
    elif facts.mean_objects:
        basis = "going by the dataset's mean, about"
    else:
        basis = f'if the mean is {facts.likely_mean_objects:.0f}, about'
    return (
        f'In the worst batch one file has {facts.objects} objects and each other file {others}: '
        f'{basis} 1 run in {RUNS} meets a batch with more.'
    )


def _counted_total(histogram: Histogram, files: int, chance: float, distinct: bool) -> int:
    shares = np.zeros(max(objects for objects, _ in histogram) + 1)
    for objects, images in histogram:
        shares[objects] += images
    total = _total(shares / shares.sum(), files, chance)
    most_crowded = [n for n, images in sorted(histogram)[::-1] for _ in range(min(images, files))]
    # A group with fewer images than a batch is filled up with repeats.
    return min(total, sum(most_crowded[:files])) if distinct and shares.sum() >= files else total


def _likely_shapes(facts: DataFacts) -> Iterator[np.ndarray]:
    """Distributions with the dataset's mean: a geometric one, and a lognormal for long tails."""
    most, mean = facts.objects, facts.mean_objects
    counts = np.arange(1, most + 1)
    scale = facts.likely_mean_objects
    yield _from_tail((scale / (scale + 1)) ** counts)
    if mean and mean < most and facts.images and facts.images > 2:
        # As wide as makes the most crowded file the expected one of so many.
        rarity = NormalDist().inv_cdf(1 - 1 / facts.images)
        width = rarity - math.sqrt(max(rarity**2 - 2 * math.log(most / mean), 0))
        logs = NormalDist(math.log(mean) - width**2 / 2, width)
        yield _from_tail(np.array([1 - logs.cdf(math.log(count - 0.5)) for count in counts]))


def _from_tail(at_least: np.ndarray) -> np.ndarray:
    """The share of each count from 0, given the shares with at least 1, at least 2 and so on."""
    return -np.diff([1.0, *at_least, 0.0])


def _total(shares: np.ndarray, files: int, chance: float) -> int:
    """The sum of `files` counts that is exceeded with at most this `chance`."""
    bundle = math.ceil(len(shares) * files / _MOST_TOTALS)
    bundled = np.bincount(-(-np.arange(len(shares)) // bundle), shares)
    length = 1 << ((len(bundled) - 1) * files + 1).bit_length()
    sums = np.fft.irfft(np.fft.rfft(bundled, length) ** files, length)
    at_least = np.cumsum(sums[::-1])[::-1]
    return bundle * int(np.flatnonzero(at_least > chance)[-1])
