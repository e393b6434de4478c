"""Joins what the files, the table of standard datasets and the user say about the data."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from typing import Iterable, Mapping, NamedTuple, Sequence

from mmfit.core.job import (
    Basis,
    DataFacts,
    Histogram,
    LoadedConfig,
    Phase,
    RecordedDataset,
    Workload,
)
from mmfit.data.histograms import as_histogram
from mmfit.data.known import fetches_itself, recognise
from mmfit.data.locations import Location, find_root, find_sources
from mmfit.data.reading import read_source
from mmfit.data.recorded import (
    as_record,
    as_survey,
    at_least,
    densest_mean,
    matched,
    with_surveyed,
)
from mmfit.data.survey import Progress, Size, Survey, worst_sizes
from mmfit.data.surveyed import Surveyed
from mmfit.packages import NAMES, package_of

ASSUMED_SIZES = ((1920, 1080), (1080, 1920), (1600, 1200), (1200, 1600))
_LIKE_RECORDED = ', so the worse of an assumption and what mmfit fit knew of other files'


class _Found(NamedTuple):
    source: Location
    survey: Survey
    place: str  # where the figures came from
    was_read: bool = False  # from the dataset's own files, here or by an earlier fit
    recalled: RecordedDataset | None = None  # the record, if that fit was made from real samples


def data_facts(
    config: LoadedConfig, phase: Phase, workload: Workload, progress: Progress | None = None
) -> DataFacts:
    """The extremes over every dataset of one phase, and a sentence on where they came from."""
    task = package_of(config).task
    all_given = _is_all_given(config, workload)
    found = _find_all(config, phase, workload, progress or (lambda line: None))
    surveys, places = [each.survey for each in found], [each.place for each in found]

    sizes_known = workload.image_size is not None or all(survey.sizes for survey in surveys)
    sizes = worst_sizes(size for survey in surveys for size in survey.sizes or ASSUMED_SIZES)
    assumed = [it.likely_objects or task.assumed_objects for it in surveys if it.objects is None]
    objects = max([*assumed, *(it.objects for it in surveys if it.objects is not None)])
    sizes = workload.extreme_sizes or sizes
    counts = _object_counts(found) if workload.objects is None else ()
    if counts:  # they leave out the classes that are not trained
        objects = max(1, *(histogram[-1][0] for histogram in counts))
    if workload.objects is not None:
        objects = workload.objects

    figures = [_describe_sizes(sizes, sizes_known, workload)]
    counted = all(survey.objects is not None for survey in surveys)
    if task.counts_objects:
        figures.append(_describe_objects(objects, counted, workload))
    origins = [] if all_given else list(dict.fromkeys(places))
    if len(origins) > 3:
        origins[2:] = [f'{len(origins) - 2} more datasets']
    annotations = [survey.annotations for survey in surveys]
    is_guess = any(place.endswith(_LIKE_RECORDED) for place in places)
    records = (record for record in workload.recorded if record.phase == phase)
    is_sized = workload.one_size or (sizes_known and not is_guess)
    title = 'Training' if phase == 'train' else 'Validation'
    return DataFacts(
        image_sizes=sizes,
        objects=objects,
        source=f'{title} data: {"; ".join([" and ".join(figures), *origins])}.',
        images=_total(task.samples_objects and it.annotations or it.images for it in surveys),
        # Of every dataset or of none, since its ratio to `images` is the mean.
        annotations=_total(annotations) if None not in annotations else None,
        annotation_bytes=_total(survey.annotation_bytes for survey in surveys),
        size_basis=_basis(workload.image_size is not None and not workload.one_size, is_sized),
        objects_basis=_basis(workload.objects is not None, counted and not is_guess),
        object_counts=counts,
        wide_and_tall=None if workload.one_size else _wide_and_tall(found),
        mean_pixels=_mean_pixels(surveys, workload),
        recorded_mean=densest_mean(records) if is_guess else 0,
        size_is_given=workload.image_size is not None,
        may_build=workload.builds_datasets,
        is_recalled=any(each.recalled for each in found),
    )


def _basis(bounded: bool, known: bool) -> Basis:
    return 'bound' if bounded else 'known' if known else 'assumed'


def _object_counts(found: Sequence[_Found]) -> tuple[Histogram, ...]:
    histograms = []
    for source, survey, *_ in found:
        if survey.objects is None or not (survey.wide or survey.tall):
            return ()
        repeats = 1 if source.repeats is None else source.repeats
        for bins in (survey.wide, survey.tall):
            histograms.append(as_histogram(bins, survey.objects, repeats))
    return tuple(filter(None, histograms))


def _wide_and_tall(found: Sequence[_Found]) -> tuple[int, int] | None:
    wide = tall = 0
    for source, survey, *_ in found:
        if source.repeats is None or not survey.exact:
            return None
        wide += source.repeats * sum(survey.wide)
        tall += source.repeats * sum(survey.tall)
    return (wide, tall) if wide or tall else None


def _mean_pixels(surveys: Sequence[Survey], workload: Workload) -> int | None:
    given = math.prod(workload.image_size) if workload.image_size else None
    if workload.one_size:
        return given
    pixels = [(survey.mean_pixels or 0) * (survey.images or 0) for survey in surveys]
    if not all(pixels):
        return None
    mean = round(sum(pixels) / sum(survey.images or 0 for survey in surveys))
    return min(mean, given or mean)


def datasets_to_record(
    config: LoadedConfig,
    workload: Workload,
    surveyed: Mapping[Phase, Surveyed | None] | None = None,
) -> tuple[RecordedDataset, ...]:
    """What is known only because a dataset is, or once was, on disk."""
    phases: tuple[Phase, ...] = ('train', 'val')
    records: list[RecordedDataset] = []
    for phase in phases:
        samples = (surveyed or {}).get(phase)
        if samples:  # the dataset is here, so no older record counts
            found = _find_all(config, phase, replace(workload, recorded=()), lambda line: None)
            for source, survey, _, was_read, _ in found:
                record = as_record(config, phase, source, survey if was_read else Survey())
                records.append(with_surveyed(config, record, samples, len(found)))
            continue
        found = _find_all(config, phase, workload, lambda line: None)
        records += [
            each.recalled or as_record(config, phase, each.source, each.survey)
            for each in found
            if each.was_read
        ]
        if any(each.place.endswith(_LIKE_RECORDED) for each in found):
            records += [
                old for old in workload.recorded if old.phase == phase and old not in records
            ]
    return tuple(records)


def _is_all_given(config: LoadedConfig, workload: Workload) -> bool:
    needs_objects = package_of(config).task.counts_objects and workload.objects is None
    return workload.image_size is not None and not needs_objects


def _find_all(
    config: LoadedConfig, phase: Phase, workload: Workload, progress: Progress
) -> list[_Found]:
    """Each dataset's files come first, then its record, then the table of standard datasets."""
    is_recorded = config.package in NAMES  # another project's files are left to its own dataset
    sources = (find_sources(config, phase) if is_recorded else []) or [Location('')]
    records = [record for record in workload.recorded if record.phase == phase]
    assumed = Survey(ASSUMED_SIZES, package_of(config).task.assumed_objects)
    found = []
    for source, recorded in zip(sources, matched(config, sources, records)):
        each = _find(source, config, _is_all_given(config, workload), progress)
        if recorded and not each.was_read:
            place = f'as mmfit fit read from {source.name}'
            recalled = recorded if recorded.surveyed else None
            each = _Found(source, as_survey(recorded, source), place, True, recalled)
        elif records and not each.was_read and not each.survey.sizes:
            each = _Found(source, at_least(assumed, records), each.place + _LIKE_RECORDED)
        found.append(each)
    return found


def _find(source: Location, config: LoadedConfig, all_given: bool, progress: Progress) -> _Found:
    root = None if fetches_itself(source) else find_root(source, config)
    known = recognise(source, config.tree.get('model', {}))
    standard = known and _Found(source, known[1], f'known figures of {known[0]}')
    if root is None:
        return standard or _Found(source, Survey(), f'{source.name} is not on disk')
    if all_given:
        file = root / source.annotations
        size = os.path.getsize(file) if source.annotations.endswith('.json') else None
        survey = replace(known[1] if known else Survey(), annotation_bytes=size)
        return _Found(source, survey, '', was_read=size is not None)
    survey = read_source(source, root, package_of(config).task.counts_objects, progress)
    caveat = f' ({survey.caveat})' if survey.caveat else ''
    name = os.path.join(*root.parts, source.name)
    if survey.sizes or survey.objects is not None:
        return _Found(source, survey, f'read from {name}{caveat}', was_read=True)
    return standard or _Found(source, survey, f'no image found through {name}{caveat}')


def _describe_sizes(sizes: tuple[Size, ...], known: bool, workload: Workload) -> str:
    largest = f'{sizes[0][0]}x{sizes[0][1]}'
    if workload.one_size:
        return f'{largest} images (--image-size)'
    if workload.image_size is not None:
        return f'images up to {largest}, in any shape to 16:1 (--image-size)'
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
