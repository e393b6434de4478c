"""Put a replay and the fixed overheads together into one phase's estimate."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from functools import reduce
from typing import Iterable

from mmfit.core.job import Target
from mmfit.core.results import PhaseEstimate, TensorUse, Unfollowed
from mmfit.core.units import MIB
from mmfit.estimation import overheads
from mmfit.estimation.capacity import smallest_capacity
from mmfit.estimation.context import outside_allocator
from mmfit.estimation.pace import pace_of
from mmfit.estimation.replay import Peak, find_peak
from mmfit.estimation.schedule import Schedule
from mmfit.estimation.trace import Trace

_LISTED = 12
_COPIES_OF_A_TRAINED_WEIGHT = 4  # its gradient, DDP's bucket and Adam's two moments
_MODULE_DEPTH = 2  # backbone.layer1 says more than either backbone or one convolution
_CONTAINERS = frozenset({'stages', 'layers', 'blocks'})


def estimate_phase(
    trace: Trace, schedule: Schedule, target: Target, distributed: bool, varying: bool
) -> PhaseEstimate:
    peak = find_peak(schedule)
    allocated = math.ceil(peak.allocated / MIB)
    breakdown = _breakdown(peak, schedule, allocated)
    extra = {
        'fragmentation': max(math.ceil(smallest_capacity(schedule) / MIB) - allocated, 0),
        'last batch': 0,
        **outside_allocator(target, distributed),
        'margin': overheads.margin_mib(allocated, varying, trace.may_miss),
    }
    tensors, pace = _tensors(peak, schedule), pace_of(trace.work, target)
    hazards = [
        f'Mixed precision will fail here: {hazard}.' for hazard in trace.facts.amp_hazards[:3]
    ]
    hazards += [
        f'FSDP will fail here: the weights of {name} are used without calling it.'
        for name in trace.facts.bypassed_units[:1]
    ]
    return PhaseEstimate(
        allocated_mib=allocated,
        required_mib=allocated + sum(extra.values()),
        input_shape=trace.input_shape,
        breakdown=breakdown,
        overheads=extra,
        modules=_modules(tensors),
        tensors=tuple(tensors[:_LISTED]),
        timeline=tuple(
            {category: round(size / MIB) for category, size in point.items()}
            for point in peak.timeline
        ),
        facts=replace(trace.facts, seconds=pace.seconds, update_seconds=pace.update_seconds),
        assumptions=trace.assumptions,
        warnings=(*trace.warnings, *hazards),
        unfollowed=trace.unfollowed,
    )


def worst_of(usual: list[PhaseEstimate], last: list[PhaseEstimate]) -> PhaseEstimate:
    """Of a phase's batches. What is not followed may grow most in one that is not the worst."""
    worst = reduce(_with_last_batch, last, max(usual, key=lambda step: step.required_mib))
    found = [
        each
        if each.most_mib is None
        else replace(each, most_mib=max(step.required_mib + each.most_mib - worst.required_mib, 0))
        for step in (*usual, *last)
        for each in step.unfollowed
    ]
    return replace(worst, unfollowed=distinct(found))


def distinct(found: Iterable[Unfollowed]) -> tuple[Unfollowed, ...]:
    """Each thing once, with its highest bound."""
    kept: dict[str, Unfollowed] = {}
    for each in found:
        earlier = kept.setdefault(each.what, each)
        if earlier.most_mib is not None and each.could_fill(earlier.most_mib):
            kept[each.what] = each
    return tuple(kept.values())


def left_by(training: PhaseEstimate) -> list[Unfollowed]:
    """Validation runs beside the state of weights that training may come to train."""
    state = _COPIES_OF_A_TRAINED_WEIGHT * training.breakdown.get('parameters', 0)
    return [
        replace(each, most_mib=min(each.most_mib, state))
        for each in training.unfollowed
        if each.most_mib and 'optimizer' in each.may_spare
    ]


def _with_last_batch(usual: PhaseEstimate, last: PhaseEstimate) -> PhaseEstimate:
    """A batch that comes once an epoch, if at all, is allowed for but not called the peak."""
    extra = last.required_mib - usual.required_mib
    if extra <= 0:
        return usual
    said = (
        'AspectRatioBatchSampler can mix wide and tall images in the last batch of an epoch, as '
        f'{" x ".join(map(str, last.input_shape))}. Required memory allows for that.'
    )
    return replace(
        usual,
        required_mib=last.required_mib,
        overheads={**usual.overheads, 'last batch': extra},
        assumptions=(*usual.assumptions, said),
    )


def _breakdown(peak: Peak, schedule: Schedule, allocated_mib: int) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for index, size in peak.live.items():
        sizes[schedule.categories[index]] += size
    shares = {category: size // MIB for category, size in sizes.most_common()}
    shares[next(iter(shares))] += allocated_mib - sum(shares.values())  # what rounding lost
    return {category: mib for category, mib in shares.items() if mib}


def _tensors(peak: Peak, schedule: Schedule) -> list[TensorUse]:
    named = [
        replace(schedule.origins[index], mib=round(size / MIB, 1))
        for index, size in peak.live.items()
        if index in schedule.origins
    ]
    return sorted(named, key=lambda tensor: -tensor.mib)


def _modules(tensors: list[TensorUse]) -> tuple[tuple[str, int], ...]:
    held: dict[str, float] = {}
    for tensor in tensors:
        if tensor.module:
            parts = tensor.module.split('.')
            depth = _MODULE_DEPTH + bool(_CONTAINERS.intersection(parts[:_MODULE_DEPTH]))
            name = '.'.join(parts[:depth])
            held[name] = held.get(name, 0) + tensor.mib
    largest = sorted(held.items(), key=lambda item: -item[1])[:_LISTED]
    return tuple((name, round(mib)) for name, mib in largest)
