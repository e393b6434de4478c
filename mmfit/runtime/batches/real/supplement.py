"""A few real samples can miss what synthetic ones are made to show, so both kinds are traced."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Callable, Iterator, Sequence

from mmfit.core.errors import ModelError
from mmfit.core.job import DataFacts
from mmfit.core.results import Unfollowed
from mmfit.runtime.batches.assembly import WorstBatch
from mmfit.runtime.batches.frameworks import PhaseData
from mmfit.runtime.batches.own_data import PER_BATCH, Obstacle
from mmfit.runtime.batches.real.gaps import RANDOM_PARTNERS
from mmfit.runtime.batches.real.measures import measured, padded_values

_BOTH = 'The worst batch is synthetic, as the real samples may have missed its size or objects.'


def supplemented(
    real: Sequence[WorstBatch],
    gap: str,
    known: DataFacts,
    obstacle: Obstacle | None,
    data: PhaseData,
    synthesize: Callable[[PhaseData, DataFacts], list[WorstBatch]],
) -> list[WorstBatch]:
    """`real`, and the synthetic batches of `known` files that could cost more.

    The `gap` that `find_gap` saw stays a doubt unless synthetic samples close it.
    """
    doubts = (Unfollowed(f'The real samples may not be the worst: {gap}.'),) * bool(gap)
    synthetic: list[WorstBatch] = []
    is_faithful = False  # synthetic samples went through all that real ones do
    for attempt in _attempts(gap, known, obstacle, data):
        with suppress(ModelError):
            synthetic = synthesize(attempt, known)
            is_faithful = not (attempt.plain_loaders or (obstacle and obstacle.guess))
            break
    extra = [it for it in synthetic if not any(_covers(each, it, data) for each in real)]
    # Partners bring only objects, so for them it is enough that the input is as large.
    has_partners = gap == RANDOM_PARTNERS and _largest(synthetic) >= _largest(real)
    left = () if is_faithful or has_partners else doubts
    if extra and not is_faithful:
        said = 'A synthetic batch was traced too, which leaves out what the dataset does itself.'
        left += (Unfollowed(said, most_mib=0, may_spare=PER_BATCH),)
    extra = [
        replace(
            batch,
            assumptions=(*batch.assumptions, _BOTH),
            warnings=real[0].warnings,
            unfollowed=real[0].unfollowed,
            surveyed=real[0].surveyed,
            if_refused=doubts,
            may_overstate=not (is_faithful or has_partners),
        )
        for batch in extra
    ]
    return [replace(it, unfollowed=(*it.unfollowed, *left)) for it in (*real, *extra)]


def _attempts(
    gap: str, known: DataFacts, obstacle: Obstacle | None, data: PhaseData
) -> Iterator[PhaseData]:
    """The ways to make synthetic samples that are worth a try, the most faithful first."""
    if known.size_basis != 'known' or (obstacle and obstacle.is_total):
        return
    # With no obstacle, real samples were taken because synthetic ones had failed.
    if gap or (obstacle and not obstacle.guess):
        yield data
    if gap and obstacle:
        yield replace(data, plain_loaders=True)


def _largest(batches: Sequence[WorstBatch]) -> int:
    return max((padded_values(it.data) for it in batches), default=0)


def _covers(real: WorstBatch, synthetic: WorstBatch, data: PhaseData) -> bool:
    def costs(batch: WorstBatch) -> tuple[int, ...]:
        objects = batch.objects if data.phase == 'train' else ()
        file = measured(batch.data, 0, 0).file_area if data.enlarges_results else 0
        return padded_values(batch.data), max(objects, default=0), sum(objects), file

    is_as_usual = synthetic.is_last or not real.is_last
    return is_as_usual and all(a >= b for a, b in zip(costs(real), costs(synthetic)))
