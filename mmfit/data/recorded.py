"""A fitted config's record of its datasets, which stands in where they are not on disk."""

from __future__ import annotations

import hashlib
import math
import os
from dataclasses import astuple, replace
from pathlib import PurePosixPath
from typing import Any, Iterable, Sequence

from mmfit.config import dialect_for
from mmfit.config.chain import read_chain
from mmfit.config.dialects.keys import names_files
from mmfit.config.header import phases_with_other_data
from mmfit.config.origins import origins
from mmfit.core.job import LoadedConfig, Phase, RecordedDataset
from mmfit.core.tree import lookup, walk
from mmfit.data.images import is_sampled
from mmfit.data.locations import Location
from mmfit.data.survey import Survey, worst_sizes
from mmfit.data.surveyed import Surveyed
from mmfit.packages import package_of

_FIGURES = ('objects', 'images', 'annotations', 'annotation_bytes', 'mean_pixels')


def as_record(
    config: LoadedConfig, phase: Phase, source: Location, survey: Survey
) -> RecordedDataset:
    figures = {name: getattr(survey, name) for name in _FIGURES}
    name, folder = _path(source).name, _folder(config, source)
    record = RecordedDataset(phase, name, worst_sizes(survey.sizes), folder=folder, **figures)
    record = replace(record, sampled=source.fixed_size and is_sampled(survey.images or 0))
    if not (survey.wide or survey.tall):
        return record
    wide, tall = survey.wide, survey.tall
    return replace(record, wide=wide, tall=tall, exact=survey.exact, filter=_filter(source))


def with_surveyed(
    config: LoadedConfig, record: RecordedDataset, surveyed: Surveyed, sources: int
) -> RecordedDataset:
    """Real samples give what the files did not. They are of all `sources` of a phase together."""
    figures: dict[str, Any] = {}
    images = record.images or math.ceil(surveyed.images / sources)
    if not record.sizes:
        figures.update(sizes=worst_sizes(surveyed.sizes), sampled=False)
    if record.objects is None and package_of(config).task.counts_objects:
        annotations = math.ceil(images * surveyed.mean_objects)
        figures.update(objects=surveyed.objects, annotations=annotations)
    if figures:
        # Without a name it only raises what is assumed.
        name = '' if surveyed.is_blind else record.name
        figures.update(name=name, images=images, settings=_settings(config, record.phase))
    return replace(record, surveyed=True, **figures)


def matched(
    config: LoadedConfig, sources: Sequence[Location], records: Iterable[RecordedDataset]
) -> list[RecordedDataset | None]:
    """The record of each source. Those of one name are paired in order."""
    left = [it for it in records if not it.settings or it.settings == _settings(config, it.phase)]
    found: list[RecordedDataset | None] = []
    for source in sources:
        namesakes = [each for each in left if each.name == _path(source).name]
        # A sample says too little once the files' sizes reach the batch.
        namesakes = [each for each in namesakes if source.fixed_size or not each.sampled]
        folder = _folder(config, source) if namesakes else ''
        record = next((each for each in namesakes if folder in ('', each.folder)), None)
        if record:
            left.remove(record)
        found.append(record)
    return found


def at_least(assumed: Survey, records: Iterable[RecordedDataset]) -> Survey:
    """For a dataset that has no record of its own, and may well be a recorded one renamed."""
    for record in records:
        objects = max(assumed.objects or 0, record.objects or 0)
        assumed = replace(assumed, sizes=(*assumed.sizes, *record.sizes), objects=objects)
    return assumed


def densest_mean(records: Iterable[RecordedDataset]) -> float:
    """In objects an image. A record of --objects has no counts, and gave every image the most."""
    means = (
        it.annotations / it.images if it.annotations and it.images else it.objects or 0
        for it in records
    )
    return max(means, default=0)


def as_survey(record: RecordedDataset, source: Location) -> Survey:
    survey = Survey(record.sizes, **{name: getattr(record, name) for name in _FIGURES})
    if record.filter != _filter(source):
        return survey
    return replace(survey, wide=record.wide, tall=record.tall, exact=record.exact)


def _settings(config: LoadedConfig, phase: Phase) -> str:
    """A dataset of the user's own may name its files under any key."""
    dataset = lookup(config.tree, *dialect_for(config).dataset_root(phase))
    words = (
        (key, os.path.basename(value.rstrip('/')))
        for path, node in walk(dataset)
        for key, value in node.items()
        if isinstance(value, str) and key not in ('data_root', '_scope_')
        if not any('pipeline' in str(part) for part in path)
    )
    return _digest(sorted(words, key=repr))


def _filter(source: Location) -> str:
    return _digest(source.image_filter and astuple(source.image_filter))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]


def _path(source: Location) -> PurePosixPath:
    return PurePosixPath(source.name.replace('\\', '/'))


def _folder(config: LoadedConfig, source: Location) -> str:
    """What tells one train.json from another, or '' where each machine has a folder of its own."""
    if any(map(names_files, origins(config))) and not phases_with_other_data(config.overrides):
        return ''
    if os.path.isabs(source.name):
        # One that no file spells out was made from the config's own place, or the like.
        values = (value for link in read_chain(config) for value in link.values.values())
        if not any(isinstance(it, str) and it[1:] and source.name.startswith(it) for it in values):
            return ''
    return _digest(str(_path(source).parent))
