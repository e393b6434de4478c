"""Sums up what an annotation file says of each image, and reads the sizes that it leaves out."""

from __future__ import annotations

import os
from collections import Counter
from typing import Iterable, NamedTuple

from mmfit.data.filters import ImageFilter
from mmfit.data.histograms import binned
from mmfit.data.images import list_folder, read_headers
from mmfit.data.locations import Location
from mmfit.data.survey import Progress, Size, Survey, joined, mean_pixels, worst_sizes
from mmfit.data.watch import Watch


class Entry(NamedTuple):
    """One image of an annotation file."""

    size: Size | None  # None where the file gives no usable one
    objects: int
    file: str = ''  # under the image folder; needed only without a size
    labels: Iterable[str] | None = None  # each object's class, where they are known for certain


def survey_entries(
    entries: Iterable[Entry],
    source: Location,
    watch: Watch,
    progress: Progress,
    states_sizes: bool = True,
) -> Survey:
    tally = _Tally(source.image_filter)
    unsized = []
    images = annotations = most = 0
    for entry in entries:
        images, annotations = images + 1, annotations + entry.objects
        most = max(most, entry.objects)
        if entry.size:
            tally.add(entry.size, entry)
        else:
            unsized.append(entry)

    are_named = all(entry.file for entry in unsized)
    if are_named:
        files = [os.path.join(source.images, entry.file) for entry in unsized]
    else:  # any file of the folder could be one of them
        exists = watch.add(source.images)
        files = list_folder(source.images, source.suffix, watch, progress) if exists else []
    headers, caveat = read_headers(files, source.fixed_size, watch, progress)
    are_all_read = are_named and len(headers) == len(unsized) and None not in headers
    for index, size in enumerate(headers):
        if size:
            tally.add(size, unsized[index] if are_all_read else None)
    if unsized and states_sizes:
        caveat = joined(f'it gives no size for {len(unsized):,} of its images', caveat)

    wide, tall = map(binned, (tally.wide, tally.tall)) if are_all_read else ((), ())
    return Survey(
        worst_sizes(tally.sizes),
        most or None,
        images or None,
        annotations or None,
        mean_pixels=mean_pixels(tally.sizes),
        wide=wide,
        tall=tall,
        # The frameworks filter and group by the size in the annotations, however wrong.
        exact=tally.is_exact and not unsized,
        caveat=caveat,
    )


class _Tally:
    def __init__(self, image_filter: ImageFilter | None) -> None:
        self.sizes: Counter[Size] = Counter()
        self.wide: Counter[int] = Counter()  # images by their number of objects
        self.tall: Counter[int] = Counter()
        self.is_exact = image_filter is not None and image_filter.exact
        self._filter = image_filter

    def add(self, size: Size, entry: Entry | None) -> None:
        self.sizes[size] += 1
        if self._filter is None or entry is None:
            return
        if self._filter.drops_empty and entry.labels is None:
            self.is_exact = False
        objects = self._filter.trained(entry.objects, entry.labels)
        if self._filter.keeps(size, objects):
            (self.wide if self._filter.is_wide(size) else self.tall)[objects] += 1
