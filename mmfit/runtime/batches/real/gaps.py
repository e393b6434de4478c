"""What annotations, records and files say of a dataset, beyond what its real samples showed."""

from __future__ import annotations

import math
from dataclasses import replace

from mmfit.core.job import DataFacts
from mmfit.data.survey import Size, worst_sizes
from mmfit.runtime.batches.frameworks import PhaseData
from mmfit.runtime.batches.real.extremes import holds
from mmfit.runtime.batches.real.mixing import files_by_part
from mmfit.runtime.batches.real.survey import Survey

RANDOM_PARTNERS = 'the pipeline mixes files, and the samples had random partners'


def without_recalled(facts: DataFacts) -> DataFacts:
    """What an earlier survey showed may be out of date where the dataset is at hand."""
    if not facts.is_recalled:
        return facts
    return replace(
        facts,
        size_basis=facts.size_basis if facts.size_is_given else 'assumed',
        objects_basis='bound' if facts.objects_basis == 'bound' else 'assumed',
        images=None,
        annotations=None,
        object_counts=(),
    )


def known_facts(survey: Survey, facts: DataFacts, data: PhaseData) -> DataFacts:
    """`facts`, with no assumption left where the built dataset knows better."""
    sizes = [*_seen_sizes(survey)]
    if not survey.saw_every_item:
        sizes += [it.size for it in survey.ranking.items if it.width]
        # The files may hold images that the dataset filters out.
        if facts.size_basis == 'known' and not (facts.size_is_given or survey.ranking.is_exact):
            sizes += [(width, height) for width, height in facts.image_sizes]
    if sizes:
        facts = replace(facts, image_sizes=worst_sizes(sizes), size_basis='known')
    if facts.objects_basis == 'bound' or not data.task.counts_objects:
        return facts
    counts = survey.ranking.counts
    most = counts[-1][0] if counts else 0
    is_overstated = survey.ranking.is_exact and most < facts.objects
    if most and (facts.objects_basis == 'assumed' or is_overstated):
        return replace(facts, objects=most, object_counts=(counts,), objects_basis='known')
    if facts.objects_basis == 'known':
        return facts
    # No record counts them, and one file may have brought all of a sample's objects.
    return replace(facts, objects=max(1, *survey.objects))


def mean_objects(survey: Survey) -> float:
    """In one file, by the records or else by the samples."""
    counts = survey.ranking.counts
    if not (counts and counts[-1][0]):
        counts = tuple((objects, 1) for objects in survey.objects)
    return sum(objects * files for objects, files in counts) / sum(files for _, files in counts)


def find_gap(survey: Survey, known: DataFacts, data: PhaseData) -> str:
    """A clause on what could be costlier than every sample, or ''."""
    counts = data.phase == 'train' and data.task.counts_objects
    if not survey.saw_every_item:
        seen = _seen_sizes(survey)
        for size in known.image_sizes if known.size_basis == 'known' else ():
            if not any(holds(each, size) for each in seen) and (seen or _failed(survey)):
                return 'the dataset has a {}x{} image, which no sample showed'.format(*size)
        most = max([*survey.objects, *(it.objects for it in survey.seen)])
        if counts and known.objects_basis == 'known' and known.objects > most:
            return f'the dataset has an image with {known.objects} objects, which no sample showed'
        if _failed(survey):
            return 'one of the largest or most crowded items could not be made'
    mixes = counts and known.objects_basis != 'bound' and max(files_by_part(survey.dataset)) > 1
    return RANDOM_PARTNERS if mixes else ''


def unranked_size(survey: Survey) -> Size | None:
    """An image on disk that would make a larger sample, if the dataset reads it."""
    follows_files = len(survey.shapes) > 1 or any(
        (it.width, it.height) == it.file_size or not it.file_area for it in survey.kept
    )
    seen = _seen_sizes(survey) or [(it.width, it.height) for it in survey.kept]
    if not _seen_sizes(survey) and len(survey.shapes) == 1:
        # Samples of one shape that name no file's size were resized, unless a file has it.
        follows_files = any(size in survey.on_disk for size in seen)
    largest = max(survey.on_disk, key=math.prod, default=None)
    is_larger = largest and not any(holds(size, largest) for size in seen)
    return largest if follows_files and is_larger else None


def _seen_sizes(survey: Survey) -> list[Size]:
    return [size for size in (*survey.file_sizes, *(it.size for it in survey.seen)) if all(size)]


def _failed(survey: Survey) -> bool:
    """Whether an item is missing that no other of the ranked ones makes up for."""
    failed = {index for index, _ in survey.failures}
    return any(
        not any(
            (holds(other.size, it.size) if it.width else other.file_bytes >= it.file_bytes)
            and other.objects >= it.objects
            for other in survey.seen
        )
        for it in survey.ranking.items
        if it.index in failed
    )
