"""What one trace says about plans that have not been traced.

Forecasts only choose what to trace next. A plan is never said to fit without its own trace.
"""

from __future__ import annotations

import math
from typing import Sequence

from mmfit.core.results import PhaseEstimate
from mmfit.planner.plan import Plan

_STATIC = ('parameters', 'buffers', 'gradients', 'optimizer', 'ema', 'ddp')  # whatever the batch
_FIXED_OVERHEADS = ('context', 'nccl')
_ASSIGNMENT = ('overlaps', 'assign')  # in the names of the functions that match boxes
_DOUBT = 0.95  # kernels choose other workspaces at other sizes
_NEARLY_SQUARE = 0.75  # such a batch may be a portrait image padded beside a landscape one
_UNPADDED = 0.55  # the share of it that either fills alone

_AMP_TIME = 0.4  # on tensor cores
_CHECKPOINT_TIME = (1.2, 1.3)  # the first grade, and any later one
_BATCH_EFFICIENCY = 0.1  # time per sample goes with batch ** -this


def least_mib(plan: Plan, traced: Plan, step: PhaseEstimate, recomputed: Sequence[str]) -> float:
    """A lower bound on what `plan` requires, given the `step` of `traced`.

    The moment of the traced peak also occurs under `plan`, so the bound is what would be left
    of that moment if each further lever saved the most that it can. `recomputed` names the
    parts of the model that `plan` checkpoints.
    """

    def adds(lever: str) -> bool:
        return plan.grade(lever) > traced.grade(lever)

    if adds('freeze') or adds('train-size'):
        return 0
    drops_amp = traced.grade('amp') > plan.grade('amp')
    half_weights = step.breakdown.get('parameters', 0) / 2 if drops_amp else 0
    if plan.is_milder_than(traced):
        return step.required_mib - half_weights

    static = sum(step.breakdown.get(category, 0) for category in _STATIC)
    assignment = sum(
        tensor.mib
        for tensor in step.tensors
        if any(word in tensor.function.lower() for word in _ASSIGNMENT)
    )
    rest = max(0, step.allocated_mib - static - assignment)
    if adds('checkpoint'):
        rest = min(rest, max(0, _held_outside(recomputed, step) - assignment))
    rest = max(0, rest - half_weights)
    if adds('amp'):
        rest, assignment = rest / 2, assignment / 2
    if adds('assign-on-cpu'):
        assignment = 0
    rest *= min(1, plan.batch / traced.batch)
    edges = step.input_shape[-2:] or (1,)
    if plan.batch == 1 < traced.batch and min(edges) > _NEARLY_SQUARE * max(edges):
        rest *= _UNPADDED

    # Fragmentation is left out: it comes and goes from one plan to the next.
    fixed = sum(step.overheads.get(name, 0) for name in _FIXED_OVERHEADS)
    margin = step.overheads.get('margin', 0) / max(step.allocated_mib, 1)
    return fixed + (static + assignment + _DOUBT * rest) * (1 + margin)


def _held_outside(parts: Sequence[str], step: PhaseEstimate) -> int:
    outside = [mib for module, mib in step.modules if module.partition('.')[0] not in parts]
    # With none inside, the config's names for the parts may not be the model's.
    return sum(outside) if len(outside) < len(step.modules) else 0


def sample_seconds(plan: Plan, traced: Plan, step: PhaseEstimate, tensor_cores: bool) -> float:
    """The time per sample under `plan`. Exact where `plan` is `traced`."""

    def factor(of: Plan) -> float:
        amp = _AMP_TIME if 'amp' in of.levers and tensor_cores else 1
        recompute = 1.0
        if 'checkpoint' in of.levers:
            recompute = _CHECKPOINT_TIME[min(of.grade('checkpoint'), 1)]
        return amp * recompute * of.batch**-_BATCH_EFFICIENCY

    return step.facts.seconds / traced.batch * factor(plan) / factor(traced)


def distance(plan: Plan, other: Plan) -> float:
    """How little a trace of one says about the time of the other."""
    return len(plan.grades ^ other.grades) + abs(math.log2(plan.batch / other.batch)) / 4
