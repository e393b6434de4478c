"""Joins what the files, the table of standard datasets and the user say about the data."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Iterable

from mmfit.core.job import DataFacts, LoadedConfig, Phase, Workload
from mmfit.data.known import fetches_itself, recognise
from mmfit.data.locations import Location, find_root, find_sources
from mmfit.data.reading import read_source
from mmfit.data.survey import Progress, Size, Survey, worst_sizes
from mmfit.packages import package_of

ASSUMED_SIZES = ((1920, 1080), (1080, 1920), (1600, 1200), (1200, 1600))


def data_facts(
    config: LoadedConfig, phase: Phase, workload: Workload, progress: Progress | None = None
) -> DataFacts:
    """The extremes over every dataset of one phase, and a sentence on where they came from."""
    task = package_of(config).task
    needs_objects = task.counts_objects and workload.objects is None
    all_given = workload.image_size is not None and not needs_objects
    sources = find_sources(config, phase) or [Location('')]
    progress = progress or (lambda line: None)
    surveys, places = zip(*(_find(source, config, all_given, progress) for source in sources))

    sizes_known = workload.image_size is not None or all(survey.sizes for survey in surveys)
    sizes = worst_sizes(size for survey in surveys for size in survey.sizes or ASSUMED_SIZES)
    objects = max(task.assumed_objects if it.objects is None else it.objects for it in surveys)
    if workload.image_size is not None:
        sizes = (workload.image_size,)
    if workload.objects is not None:
        objects = workload.objects

    figures = [_describe_sizes(sizes, sizes_known, workload)]
    if task.counts_objects:
        counted = all(survey.objects is not None for survey in surveys)
        figures.append(_describe_objects(objects, counted, workload))
    origins = [] if all_given else list(dict.fromkeys(places))
    if len(origins) > 3:
        origins[2:] = [f'{len(origins) - 2} more datasets']
    title = 'Training' if phase == 'train' else 'Validation'
    return DataFacts(
        image_sizes=sizes,
        objects=objects,
        source=f'{title} data: {"; ".join([" and ".join(figures), *origins])}.',
        images=_total(survey.images for survey in surveys),
        annotations=_total(survey.annotations for survey in surveys),
        annotation_bytes=_total(survey.annotation_bytes for survey in surveys),
        objects_given=workload.objects is not None,
    )


def _find(
    source: Location, config: LoadedConfig, all_given: bool, progress: Progress
) -> tuple[Survey, str]:
    """One dataset's figures, and where they came from."""
    root = None if fetches_itself(source) else find_root(source, config)
    known = recognise(source, config.tree.get('model', {}))
    standard = known and (known[1], f'known figures of {known[0]}')
    if root is None:
        return standard or (Survey(), f'{source.name} is not on disk')
    if all_given:
        file = root / source.annotations
        size = os.path.getsize(file) if source.annotations.endswith('.json') else None
        return replace(known[1] if known else Survey(), annotation_bytes=size), ''
    survey = read_source(source, root, package_of(config).task.counts_objects, progress)
    caveat = f' ({survey.caveat})' if survey.caveat else ''
    name = os.path.join(*root.parts, source.name)
    if survey.sizes or survey.objects is not None:
        return survey, f'read from {name}{caveat}'
    return standard or (survey, f'no image found through {name}{caveat}')


def _describe_sizes(sizes: tuple[Size, ...], known: bool, workload: Workload) -> str:
    largest = f'{sizes[0][0]}x{sizes[0][1]}'
    if workload.image_size is not None:
        return f'{largest} images (--image-size)'
    if known:
        return f'images up to {largest}'
    return 'assumed 4:3 to 16:9 photos of about 2 megapixels, either way up (set --image-size)'


def _describe_objects(objects: int, counted: bool, workload: Workload) -> str:
    if workload.objects is not None:
        return f'{objects} objects an image (--objects)'
    if counted:
        return f'up to {objects} objects an image'
    return f'an assumed {objects} objects an image (set --objects)'


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
