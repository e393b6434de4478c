"""What FSDP makes of a step that was traced with whole weights."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Collection

from mmfit.estimation.trace import Trace

# Whole copies beside the shards. The root's weights stay gathered through the step, and its
# gradients are whole until the end, when they are joined. Of the other units, one is in use with
# its gradient and that gradient's joined copy, while the next is being gathered.
_OF_THE_ROOT, _OF_A_UNIT = 3, 4


def sharded_training(trace: Trace, ranks: int, whole_gradients: bool) -> Trace:
    shared = ('parameters', 'optimizer', *['gradients'] * (not whole_gradients))
    root, *units = trace.facts.unit_bytes
    added = [(root, 'ddp')] * _OF_THE_ROOT + [(max(units, default=0), 'ddp')] * _OF_A_UNIT
    added.append(
        (trace.facts.idle_gradient_bytes // (1 if whole_gradients else ranks), 'gradients')
    )
    first = len(trace.sizes) + 1
    return replace(
        trace,
        sizes=[*_shares(trace, ranks, shared), *(size for size, _ in added)],
        categories=[*trace.categories, *(category for _, category in added)],
        events=[*range(first, first + len(added)), *trace.events],
        step_start=trace.step_start + len(added),
    )


def sharded_validation(trace: Trace, ranks: int) -> Trace:
    """It runs beside what training keeps, which has the gathered units."""
    return replace(trace, sizes=_shares(trace, ranks, ('parameters',)))


def _shares(trace: Trace, ranks: int, shared: Collection[str]) -> list[int]:
    pairs = zip(trace.sizes, trace.categories)
    return [math.ceil(size / ranks) if category in shared else size for size, category in pairs]
