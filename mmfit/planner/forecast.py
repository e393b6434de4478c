"""What one trace says about plans that have not been traced.

Forecasts only choose what to trace next. A plan is never said to fit without its own trace.
"""

from __future__ import annotations

import math
from typing import Mapping

from mmfit.core.job import Card
from mmfit.core.results import PhaseEstimate
from mmfit.levers.base import Option, PeakParts
from mmfit.levers.catalogue import relieving
from mmfit.planner.plan import Plan

NOTICEABLE = 0.03  # a smaller change of training time is beyond what a trace can tell
_LEVERS = relieving('train')
_STATIC = ('parameters', 'buffers', 'gradients', 'optimizer', 'ema', 'ddp')  # whatever the batch
_FIXED_OVERHEADS = ('context', 'nccl')
# In the names of the functions that match boxes. An assigner that is no module goes by its head's.
_ASSIGNMENT = ('overlaps', 'assign', 'get_targets_single')
_DOUBT = 0.95  # kernels choose other workspaces at other sizes
_NEARLY_SQUARE = 0.75  # such a batch may be a portrait image padded beside a landscape one
_UNPADDED = 0.55  # the share of it that either fills alone
_WITH_OVERHEADS = 1.15
_FURTHEST = 32  # times a traced batch, whose peak may lie where the batch does not matter
_BATCH_EFFICIENCY = 0.1  # time per sample goes with batch ** -this


def least_mib(plan: Plan, traced: Plan, step: PhaseEstimate, taken: Mapping[str, Option]) -> float:
    """A lower bound on what `plan` requires, given the `step` of `traced`.

    The moment of the traced peak also occurs under `plan`, so the bound is what would be left
    of that moment if each further lever saved the most that it can. `taken` holds the
    option that `plan` takes of each lever.
    """
    dropped = [lever for lever in _LEVERS if traced.grade(lever.name) > plan.grade(lever.name)]
    if plan.is_milder_than(traced):
        return step.required_mib - sum(lever.own_mib(step) for lever in dropped)

    peak = _peak(step)
    for lever in _LEVERS:
        if lever in dropped:
            peak = peak._replace(activations=max(0, peak.activations - lever.own_mib(step)))
        elif lever.name in taken and plan.grade(lever.name) > traced.grade(lever.name):
            if lever.least_left is None:
                return 0
            peak = lever.least_left(peak, taken[lever.name])
    activations = peak.activations * min(1, plan.batch / traced.batch)
    edges = step.input_shape[-2:] or (1,)
    if plan.batch == 1 < traced.batch and min(edges) > _NEARLY_SQUARE * max(edges):
        activations *= _UNPADDED

    # Fragmentation is left out: it comes and goes from one plan to the next.
    fixed = sum(step.overheads.get(name, 0) for name in _FIXED_OVERHEADS)
    margin = step.overheads.get('margin', 0) / max(step.allocated_mib, 1)
    return fixed + (peak.static + peak.assignment + _DOUBT * activations) * (1 + margin)


def batch_at(mib: float, steps: Mapping[int, PhaseEstimate]) -> float:
    """The batch that requires `mib`, on a line through the two of `steps` that come closest."""
    (batch, step), *others = sorted(steps.items(), key=lambda it: abs(it[1].required_mib - mib))
    per_sample = 0.0
    for other, its in others[:1]:
        per_sample = (its.required_mib - step.required_mib) / (other - batch)
    if per_sample <= 0:
        per_sample = max(_peak(step).activations, 1) * _WITH_OVERHEADS / batch
    return min(batch + (mib - step.required_mib) / per_sample, _FURTHEST * max(steps))


def _peak(step: PhaseEstimate) -> PeakParts:
    static = sum(step.breakdown.get(category, 0) for category in _STATIC)
    assignment = sum(
        tensor.mib
        for tensor in step.tensors
        if any(word in tensor.function.lower() for word in _ASSIGNMENT)
    )
    return PeakParts(step, static, assignment, max(0, step.allocated_mib - static - assignment))


def sample_seconds(plan: Plan, traced: Plan, seconds: float, card: Card) -> float:
    """The time per sample under `plan`, from the `seconds` that one takes under `traced`."""

    def factor(of: Plan) -> float:
        used = (lever for lever in _LEVERS if lever.name in of.levers)
        levers = math.prod(lever.time_factor(of.grade(lever.name), card) for lever in used)
        return levers * of.batch**-_BATCH_EFFICIENCY

    return seconds * factor(plan) / factor(traced)


def distance(plan: Plan, other: Plan) -> float:
    """How little a trace of one says about the time of the other."""
    return len(plan.grades ^ other.grades) + abs(math.log2(plan.batch / other.batch)) / 4
