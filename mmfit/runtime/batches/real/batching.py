"""Put the costliest real samples together as the config's loader would."""

from __future__ import annotations

import copy
import math
from bisect import bisect_right
from dataclasses import replace
from itertools import cycle, islice
from typing import Any, Iterable, List, Sequence

from mmfit.config import Dialect
from mmfit.core.job import DataFacts
from mmfit.core.results import Unfollowed
from mmfit.data.surveyed import Surveyed
from mmfit.packages import NAMES
from mmfit.runtime.batches.assembly import WorstBatch, draws_input_size
from mmfit.runtime.batches.frameworks import PhaseData
from mmfit.runtime.batches.real.extremes import leaves
from mmfit.runtime.batches.real.gaps import known_facts, mean_objects, unranked_size
from mmfit.runtime.batches.real.loaders import loader_of
from mmfit.runtime.batches.real.measures import Sample
from mmfit.runtime.batches.real.mixing import files_by_part
from mmfit.runtime.batches.real.survey import Survey
from mmfit.runtime.capped_results import capped_batch
from mmfit.tasks.samples import copies

MOST_DRAWN_BATCHES = 2000  # of indices, to learn how a sampler mixes a dataset's parts

Members = List[Sample]


def real_batches(
    survey: Survey,
    why: str,
    dialect: Dialect,
    data: PhaseData,
    facts: DataFacts,
    size: int,
    last_batch: int,
) -> list[WorstBatch]:
    """Several where none is worst in every respect. `why` the samples are real is a clause."""
    loader = loader_of(survey.dataset, dialect, data, size)
    mixes = _mixes(survey, loader.batches)
    pads = data.task.pads_samples(dialect.tree.get('model') or {}, data.phase)
    if data.lucky:
        mildest = min(survey.mildest.values(), key=lambda it: it.cost)
        chosen = [[survey.mildest[part] for part in mixes[0]] if mixes else [mildest] * size]
    else:
        groups = sorted({sample.group for sample in survey.kept})
        pools = [[it for it in survey.kept if it.group == group] for group in groups]
        chosen = []
        any_mix: list[Sequence[int | None]] = [(None,) * size]
        for mix in mixes or any_mix:
            found = (_candidates(pool, survey.kept, mix, data, pads) for pool in pools)
            chosen += _undominated([members for some in found for members in some], data)
    common = _common(survey, why, dialect, data, facts)
    is_given = data.phase == 'train' and facts.objects_basis == 'bound' and not data.lucky
    given = [facts.objects * files for files in files_by_part(survey.dataset)] if is_given else []
    batches = [_make(each, loader.collate, dialect, data, given, common) for each in chosen]
    if survey.grouped and last_batch and not mixes:
        mixed = _candidates(survey.kept, survey.kept, (None,) * last_batch, data, pads=True)[0]
        if _padded_values(mixed) > max(map(_padded_values, chosen)):
            last = _make(mixed, loader.collate, dialect, data, given, common)
            batches.append(replace(last, is_last=True))
    return batches


def _mixes(survey: Survey, batches: Iterable[Sequence[int]] | None) -> list[tuple[int, ...]]:
    """The part of each sample, in the batches with the most of each part that a sampler draws."""
    if batches is None or len(survey.parts) < 2:
        return []
    ends = [indices.stop for indices in survey.parts]
    drawn = islice(batches, MOST_DRAWN_BATCHES)
    found = sorted({tuple(sorted(bisect_right(ends, index) for index in it)) for it in drawn})
    fullest = (
        max(found, key=lambda mix, part=part: (mix.count(part), len(mix)))  # type: ignore[misc]
        for part in range(len(ends))
    )
    return list(dict.fromkeys(fullest)) if found else []


def _candidates(
    group: Sequence[Sample],
    everything: Sequence[Sample],
    mix: Sequence[int | None],
    data: PhaseData,
    pads: bool,
) -> list[Members]:
    """The batches with the largest input, with the most objects and with the largest files."""
    largest: Members = []
    crowded: Members = []
    of_huge_files: Members = []
    for part in dict.fromkeys(mix):
        pool = [it for it in group if part in (None, it.part)]
        pool = pool or [it for it in everything if it.part == part]
        count, best = mix.count(part), max(pool, key=lambda it: it.cost)
        fullest = sorted(pool, key=lambda it: (it.objects, it.cost), reverse=True)
        huge = max(pool, key=lambda it: (it.file_area, it.cost))
        if pads:
            pairs = [[a, b][:count] for a in pool for b in pool]
            pair = max(pairs, key=lambda it: (_padded_values(it), it[0].cost, it[-1].cost))
            partner = max(pool, key=lambda it: (_padded_values([fullest[0], it]), it.cost))
            padding = [it for it in (pair if count > 2 else [partner]) if it is not fullest[0]]
            rest = [it for it in fullest[1:] if it.objects] or fullest[:1]
            largest += [*pair, *[best] * count][:count]
            crowded += [fullest[0], *padding, *islice(cycle(rest), count)][:count]
        else:
            largest += [best] * count
            crowded += [fullest[0]] * count
        of_huge_files += [huge] * count
    return [largest, crowded, *[of_huge_files] * (data.phase == 'val')]


def _padded_values(members: Sequence[Sample]) -> float:
    planes = sum(it.values / max(it.height * it.width, 1) for it in members)
    return planes * max(it.height for it in members) * max(it.width for it in members)


def _undominated(found: Sequence[Members], data: PhaseData) -> list[Members]:
    def costs(members: Members) -> tuple[float, ...]:
        objects = [it.objects * (data.phase == 'train') for it in members]
        files = [it.file_area * (data.phase == 'val') for it in members]
        # Padding makes up for smaller images, but not for fewer points or frames.
        unpadded = 0 if data.task.counts_objects else sum(it.values for it in members)
        return _padded_values(members), unpadded, max(objects), sum(objects), sum(files)

    kept: list[Members] = []
    for members in sorted(found, key=costs, reverse=True):
        if not any(all(a >= b for a, b in zip(costs(other), costs(members))) for other in kept):
            kept.append(members)
    return kept


def _common(
    survey: Survey, why: str, dialect: Dialect, data: PhaseData, facts: DataFacts
) -> WorstBatch:
    """What all batches of the phase have in common."""
    training, is_recorded = data.phase == 'train', data.package.name in NAMES
    results_follow_files = not training and (data.enlarges_results or not is_recorded)
    files_differ = results_follow_files and len(survey.file_sizes) > 1
    varying = len(survey.shapes) > 1 or files_differ
    objects_differ = training and len(survey.objects) > 1
    largest = max(survey.file_sizes, key=math.prod)
    warnings, unfollowed = [], []
    if survey.failures:
        index, error = survey.failures[0]
        warnings.append(
            f'{len(survey.failures)} real samples could not be made, such as number {index}: '
            f'{type(error).__name__}: {error}'
        )
    if facts.size_is_given:
        said = f'--image-size is not applied, as {why}: sizes come from the files on disk.'
        unresized = any((it.width, it.height) == it.file_size for it in survey.kept)
        is_larger = max(map(math.prod, facts.image_sizes)) > math.prod(largest)
        if is_larger and (varying or unresized or results_follow_files):
            unfollowed.append(Unfollowed(said))
        else:
            warnings.append(said)
    images = sum(map(len, leaves(survey.dataset)))
    is_blind = not (survey.ranking.is_whole or survey.saw_every_item)
    may_miss = is_blind or ((varying or objects_differ) and not survey.is_complete)
    unranked = unranked_size(survey)
    if unranked:
        said = (
            'The dataset does not list its files, so its largest items were not found, and a '
            '{}x{} image on disk is larger than any real sample showed.'
        )
        unfollowed.append(Unfollowed(said.format(*unranked)))
    known = known_facts(survey, facts, data)
    sizes = known.image_sizes if known.size_basis == 'known' else ()
    surveyed = Surveyed(
        survey.made, images, why, sizes, known.objects, mean_objects(survey), is_blind, may_miss
    )
    resizes = training and draws_input_size(dialect)
    counts = data.task.counts_objects or data.labels.mask_per_class or objects_differ
    return WorstBatch(
        None,
        0,
        varying or resizes,
        assumptions=(data.labels.assumption,) * bool(training and data.labels.assumption),
        warnings=tuple(warnings),
        has_objects=training and counts,
        unfollowed=tuple(unfollowed),
        surveyed=surveyed,
    )


def _make(
    members: Members,
    collate: Any,
    dialect: Dialect,
    data: PhaseData,
    given: Sequence[int],
    common: WorstBatch,
) -> WorstBatch:
    """`given` holds the objects that --objects puts into a sample of each part, or nothing."""
    training = data.phase == 'train'
    spare, objects = {}, {}
    for member in dict.fromkeys(members):
        (packed,) = copies(member.packed, 1)
        objects[member] = member.objects
        if training and data.labels.mask_per_class and isinstance(packed, dict):
            packed = copy.deepcopy(packed)  # the maps are drawn in place
            data.task.fill_maps(packed, data.labels)
        elif given and 0 < member.objects < given[member.part] and isinstance(packed, dict):
            filled = data.task.fill_objects(packed, given[member.part], data.labels, data.phase)
            objects[member] = given[member.part] if filled else member.objects
        spare[member] = copies(packed, members.count(member))
    batch = collate([spare[member].pop() for member in members])
    cap = dialect.result_cap()
    if cap and data.enlarges_results:
        batch = capped_batch(batch, cap)
    made = replace(
        common,
        data=batch,
        sample_bytes=max(member.bytes for member in members),
        objects=tuple(objects[member] for member in members),
    )
    if not given or data.labels.mask_per_class or set(given) & set(made.objects):
        return made
    said = '--objects is not applied: the real samples keep the objects that they have.'
    if 0 < max(made.objects) < min(given):
        return replace(made, unfollowed=(*made.unfollowed, Unfollowed(said)))
    return replace(made, warnings=(*made.warnings, said))
