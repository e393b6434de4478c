"""A fitted config's record of its datasets, which stands in where they are not on disk."""

from __future__ import annotations

from dataclasses import replace
from pathlib import PurePosixPath
from typing import Iterable, Sequence

from mmfit.core.job import Phase, RecordedDataset
from mmfit.data.locations import Location
from mmfit.data.survey import Survey, worst_sizes


def as_record(phase: Phase, source: Location, survey: Survey) -> RecordedDataset:
    counts = survey.objects, survey.images, survey.annotations, survey.annotation_bytes
    return RecordedDataset(phase, _name(source), worst_sizes(survey.sizes), *counts)


def matched(sources: Sequence[Location], records: Iterable[RecordedDataset]) -> list[Survey | None]:
    """The record of each source. Those of one name are paired in order."""
    left = list(records)
    surveys: list[Survey | None] = []
    for source in sources:
        record = next((each for each in left if each.name == _name(source)), None)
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


def _name(source: Location) -> str:
    """The folders above it differ from one machine to the next."""
    return PurePosixPath(source.name.replace('\\', '/')).name
