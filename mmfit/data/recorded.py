"""A fitted config's record of its datasets, which stands in where they are not on disk."""

from __future__ import annotations

import hashlib
import os
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Iterable, Sequence

from mmfit.config.chain import read_chain
from mmfit.config.dialects.keys import names_files
from mmfit.config.origins import origins
from mmfit.core.job import LoadedConfig, Phase, RecordedDataset
from mmfit.data.locations import Location
from mmfit.data.survey import Survey, worst_sizes


def as_record(
    config: LoadedConfig, phase: Phase, source: Location, survey: Survey
) -> RecordedDataset:
    counts = survey.objects, survey.images, survey.annotations, survey.annotation_bytes
    sizes = worst_sizes(survey.sizes)
    return RecordedDataset(phase, _path(source).name, sizes, *counts, _folder(config, source))


def matched(
    config: LoadedConfig, sources: Sequence[Location], records: Iterable[RecordedDataset]
) -> list[Survey | None]:
    """The record of each source. Those of one name are paired in order."""
    left = list(records)
    surveys: list[Survey | None] = []
    for source in sources:
        namesakes = [each for each in left if each.name == _path(source).name]
        folder = _folder(config, source) if namesakes else ''
        record = next((each for each in namesakes if folder in ('', each.folder)), None)
        if record:
            left.remove(record)
        surveys.append(_as_survey(record) if record else None)
    return surveys


def at_least(assumed: Survey, records: Iterable[RecordedDataset]) -> Survey:
    """For a dataset that has no record of its own, and may well be a recorded one renamed."""
    for record in records:
        objects = max(assumed.objects or 0, record.objects or 0)
        assumed = replace(assumed, sizes=(*assumed.sizes, *record.sizes), objects=objects)
    return assumed


def _as_survey(record: RecordedDataset) -> Survey:
    counts = record.objects, record.images, record.annotations, record.annotation_bytes
    return Survey(record.sizes, *counts)


def _path(source: Location) -> PurePosixPath:
    return PurePosixPath(source.name.replace('\\', '/'))


def _folder(config: LoadedConfig, source: Location) -> str:
    """What tells one train.json from another, or '' where each machine has a folder of its own."""
    if any(map(names_files, origins(config))):
        return ''
    if os.path.isabs(source.name):
        # One that no file spells out was made from the config's own place, or the like.
        values = (value for link in read_chain(config) for value in link.values.values())
        if not any(isinstance(it, str) and it[1:] and source.name.startswith(it) for it in values):
            return ''
    return hashlib.sha256(ascii(str(_path(source).parent)).encode()).hexdigest()[:8]
