"""Ops on CPU tensors. They run for real, unless that would take the worker's time and memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

from mmfit.worker.hollow.values import on_cpu

if TYPE_CHECKING:
    from mmfit.worker.hollow.mode import HollowMode

LARGEST_REAL_TENSOR = 1 << 23  # elements; anything larger is one number, broadcast
_TRIVIAL = 64


def run(
    mode: HollowMode, op: Any, args: Any, kwargs: Any, key: list[Any], inputs: list[Tensor]
) -> Any:
    if inputs and all(tensor.numel() <= _TRIVIAL and not tensor.is_meta for tensor in inputs):
        return op(*args, **kwargs)
    try:
        plan = mode.plan(op, args, kwargs if inputs else {**kwargs, 'device': 'meta'}, key, inputs)
    except (NotImplementedError, RuntimeError, TypeError):
        return op(*args, **kwargs)
    if plan.largest <= LARGEST_REAL_TENSOR or plan.aliases_input:
        return op(*args, **kwargs)
    noise = mode.noise(*plan.noise)
    outputs = []
    for layout in plan.layouts:
        assert layout is not None
        shape = layout.shape if layout.shape.numel() <= LARGEST_REAL_TENSOR else ()  # type: ignore[attr-defined]
        outputs.append(noise.sample(shape, layout.dtype).to(layout.dtype, copy=True))
        outputs[-1] = outputs[-1].expand(layout.shape)
    return plan.container(outputs) if plan.container else outputs[0]


def run_in_place(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Tensor:
    target = args[0]
    if target.numel() > 1 and not any(target.stride()):
        return target
    views: list[Any] = []
    operands = mode.captured(args[1:], views)
    return op(target, *(on_cpu(operands) if views else args[1:]), **kwargs)
