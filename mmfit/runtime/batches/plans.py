"""Choose which of the extreme samples make up a batch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Sequence

from mmfit.runtime.batches.extremes import Candidate
from mmfit.runtime.batches.task import Task


@dataclass(frozen=True)
class Plan:
    """A batch before its samples are made."""

    members: tuple[Candidate, ...]
    crowd: int  # objects in a sample made only of the most crowded file
    original: tuple[int, int]  # width and height of the largest file

    @property
    def shape(self) -> tuple[int, int]:
        return _padded(self.members)


def plan_batches(
    counts: Sequence[int], pools: Sequence[Sequence[Candidate]], task: Task, pads: bool
) -> list[Plan]:
    """Each pool gives its count of samples. `pads` says that different sizes can share a batch."""
    everything = [candidate for pool in pools for candidate in pool]
    crowd = max(candidate.objects for candidate in everything)
    members = [
        member for count, pool in zip(counts, pools) for member in _largest(pool, count, task, pads)
    ]
    if not task.enlarges_results:
        return [Plan(tuple(members), crowd, max(members, key=lambda c: c.original).source)]
    huge = max(everything, key=lambda c: (c.original, c.area))
    if huge.original <= min(member.area for member in members):
        # Enlarging costs less than the input here, so one batch is given both extremes.
        return [Plan(tuple(members), crowd, huge.source)]
    of_huge = [huge] * len(members)
    if pads and len(members) > 1:
        of_huge[-1] = max(everything, key=lambda other: math.prod(_padded([huge, other])))
    if pads and len(members) > 2:
        of_huge[-2:] = members[:2]
    return [
        Plan(tuple(of_huge), crowd, huge.source),
        Plan(tuple(members), crowd, max(members, key=lambda c: c.original).source),
    ]


def undominated(plans: Sequence[Plan], task: Task) -> list[Plan]:
    def costs(plan: Plan) -> tuple[float, ...]:
        original = math.prod(plan.original) * task.enlarges_results
        return input_pixels(plan.members, task), plan.crowd, original

    kept: list[Plan] = []
    for plan in sorted(plans, key=costs, reverse=True):
        if not any(all(a >= b for a, b in zip(costs(other), costs(plan))) for other in kept):
            kept.append(plan)
    return kept


def input_pixels(members: Sequence[Candidate], task: Task) -> float:
    """Of each image as the network gets it."""
    shape = _padded(members)
    if not task.batch_scale:
        return math.prod(shape)
    factor = min(min(task.batch_scale) / min(shape), max(task.batch_scale) / max(shape))
    return math.prod(shape) * factor**2


def _padded(members: Sequence[Candidate]) -> tuple[int, int]:
    return max(c.shape[0] for c in members), max(c.shape[1] for c in members)


def _largest(pool: Sequence[Candidate], count: int, task: Task, pads: bool) -> list[Candidate]:
    """Two samples are enough to set both the height and the width."""
    ranked = sorted(pool, key=lambda c: (c.area, c.objects, c.original), reverse=True)
    choices = [*combinations(ranked, 1), *(combinations(ranked, 2) if pads and count > 1 else ())]
    best = max(choices, key=lambda members: input_pixels(members, task))
    return [*best, *[best[0]] * (count - len(best))]
