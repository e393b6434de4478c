"""Objects an image, counted in bins. Headers store the bins by position, so they never change."""

from __future__ import annotations

from collections import Counter
from itertools import count
from typing import Iterator, Mapping, Sequence

from mmfit.core.job import Histogram


def _upper_edges() -> Iterator[int]:
    """0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, ..."""
    yield from range(4)
    for doublings in count():
        yield from (edge << doublings for edge in (4, 5, 6))


def binned(images_by_objects: Mapping[int, int]) -> tuple[int, ...]:
    """The images in each bin, up to the last that has any."""
    bins: Counter[int] = Counter()
    for objects, images in images_by_objects.items():
        bins[next(i for i, edge in enumerate(_upper_edges()) if edge >= objects)] += images
    return tuple(bins[index] for index in range(max(bins, default=-1) + 1))


def as_histogram(bins: Sequence[int], most_objects: int, repeats: int) -> Histogram:
    return tuple(
        (min(edge, most_objects), images * repeats)
        for images, edge in zip(bins, _upper_edges())
        if images * repeats
    )
