"""Seconds an iteration, and hours for the run."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mmfit.config import dialect_for
from mmfit.config.run_length import run_iterations
from mmfit.core.job import DataFacts, LoadedConfig
from mmfit.core.results import Bound, Estimate, TimeEstimate
from mmfit.data.locations import find_root, find_sources
from mmfit.estimation.cards import rates_of
from mmfit.estimation.pace import pace_of

if TYPE_CHECKING:
    from mmfit.estimation.estimator import Estimator

_MOST_IMAGES, _MOST_BYTES = 200_000, 100e6  # of annotations
_PHOTO = 4 / 3
_MOSTLY_IDLE = 1 / 2


def with_time(estimate: Estimate, estimator: Estimator, config: LoadedConfig) -> Estimate:
    target = estimate.target
    if rates_of(target.card) is None:
        return estimate
    settings = dialect_for(config).settings()
    pace = pace_of(estimator.typical_trace(config).work, target)
    seconds = pace.iteration_seconds(settings.accumulation)
    is_idle = pace.idle_seconds > _MOSTLY_IDLE * pace.iteration_seconds(1)
    bound: Bound = 'launch' if is_idle else 'gpu'
    loader = estimator.sample_seconds(config)
    if loader:
        loader *= settings.train_batch / max(settings.train_workers, 1)
        bound = 'loader' if loader > seconds else bound
        seconds = max(seconds, loader) if settings.train_workers else seconds + loader
    iterations = run_iterations(config, estimator.traced_data(config, 'train').images, target.gpus)
    hours = iterations * seconds / 3600 if iterations else None
    samples = settings.train_batch * target.gpus
    return replace(estimate, time=TimeEstimate(seconds, hours, bound, samples, loader))


def can_be_timed(config: LoadedConfig, facts: DataFacts) -> bool:
    """Whether the dataset is below the current folder, and quick to build."""
    is_small = (facts.images or 0) <= _MOST_IMAGES and (facts.annotation_bytes or 0) <= _MOST_BYTES
    sources = find_sources(config, 'train') if facts.may_build and is_small else []
    return bool(sources) and all(find_root(source, config) == Path() for source in sources)


def typical_data(facts: DataFacts) -> DataFacts:
    """One ordinary file: a photo's shape if the files allow it, and the mean of what is known."""
    sizes = facts.image_sizes
    aspects = [width / height for width, height in sizes]
    aspect = min(max(_PHOTO, min(aspects)), max(aspects))
    width, height = (max(size[side] for size in sizes) for side in (0, 1))
    largest = min(max(map(math.prod, sizes)), width**2 / aspect, height**2 * aspect)
    pixels = min(facts.mean_pixels or largest, largest)
    size = (round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect)))
    objects = min(max(1, round(facts.likely_mean_objects)), facts.objects)
    return replace(facts, image_sizes=(size,), objects=objects, run_samples=None)
