"""What one trace says about plans that have not been traced.

Forecasts only choose what to trace next. A plan is never said to fit without its own trace.
"""

from __future__ import annotations

import math

from mmfit.results import PhaseEstimate
from mmfit.search.plans import Plan

_STATIC = ('parameters', 'buffers', 'gradients', 'optimizer', 'ema', 'ddp')  # whatever the batch
_FIXED_OVERHEADS = ('context', 'nccl')
_ASSIGNMENT = ('overlaps', 'assign')  # in the names of the functions that match boxes
_DOUBT = 0.95  # kernels choose other workspaces at other sizes
_UNPADDED = 0.55  # share of a square batch that one landscape image fills

_AMP_TIME = 0.4  # on tensor cores
_CHECKPOINT_TIME = (1.2, 1.3)  # the first grade, and any later one
_BATCH_EFFICIENCY = 0.1  # time per sample goes with batch ** -this


def least_mib(plan: Plan, traced: Plan, step: PhaseEstimate) -> float:
    """A lower bound on what `plan` requires, given the `step` of `traced`.

    The moment of the traced peak also occurs under `plan`, so the bound is what would be left
    of that moment if each further lever saved the most that it can.
    """

    def adds(lever: str) -> bool:
        return plan.grade(lever) > traced.grade(lever)

    if adds('freeze') or adds('train-size'):
        return 0
    static = sum(step.breakdown.get(category, 0) for category in _STATIC)
    assignment = sum(
        tensor.mib
        for tensor in step.tensors
        if any(word in tensor.function.lower() for word in _ASSIGNMENT)
    )
    rest = max(0, step.allocated_mib - static - assignment)
    if traced.grade('amp') > plan.grade('amp'):
        rest = max(0, rest - step.breakdown.get('parameters', 0) / 2)  # the weights' fp16 copies
    if adds('amp'):
        rest, assignment = rest / 2, assignment / 2
    if adds('assign-on-cpu'):
        assignment = 0
    if adds('checkpoint'):
        rest = 0
    rest *= min(1, plan.batch / traced.batch)
    if plan.batch == 1 < traced.batch and step.input_shape[-1] == step.input_shape[-2]:
        rest *= _UNPADDED

    allocated = static + assignment + rest
    fixed = sum(step.overheads.get(name, 0) for name in _FIXED_OVERHEADS)
    slack = step.required_mib - step.allocated_mib - fixed
    return fixed + _DOUBT * allocated * (1 + slack / max(step.allocated_mib, 1) / 2)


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
