"""Ops that run for real: those on CPU tensors, and those that need a device tensor's contents."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from mmfit.runtime.trained_model import confident_positions
from mmfit.worker.hollow.rules import Rules
from mmfit.worker.hollow.scratch import size_of
from mmfit.worker.hollow.uniform_sums import folded, uniform
from mmfit.worker.hollow.values import Noise, SparseMask, View, on_cpu

if TYPE_CHECKING:
    from mmfit.worker.hollow.mode import HollowMode

aten = torch.ops.aten
READERS = Rules()  # called with the mode, the op and then the op's own arguments

LARGEST_REAL_TENSOR = 1 << 23  # elements; anything larger is one number, broadcast
_TRIVIAL = 64


def run_on_cpu(
    mode: HollowMode, op: Any, args: Any, kwargs: Any, key: list[Any], inputs: list[Tensor]
) -> Any:
    """A huge result would take the worker's time and memory, so noise stands in for it."""
    if inputs and all(tensor.numel() <= _TRIVIAL and not tensor.is_meta for tensor in inputs):
        return op(*args, **kwargs)
    try:
        effects = mode.effects(
            op, args, kwargs if inputs else {**kwargs, 'device': 'meta'}, key, inputs
        )
    except (NotImplementedError, RuntimeError, TypeError):
        return op(*args, **kwargs)
    if effects.largest <= LARGEST_REAL_TENSOR or effects.aliases_input:
        return op(*args, **kwargs)
    noise = mode.noise(*effects.noise)
    outputs = []
    for layout in effects.layouts:
        assert layout is not None
        shape = layout.shape if layout.shape.numel() <= LARGEST_REAL_TENSOR else ()
        values = noise.sample(shape, layout.dtype).to(layout.dtype, copy=True)
        outputs.append(values.expand(layout.shape))
    return effects.container(outputs) if effects.container else outputs[0]


def write_on_cpu(mode: HollowMode, op: Any, target: Tensor, operands: Any, kwargs: Any) -> Tensor:
    if target.numel() > 1 and not any(target.stride()):  # one number, broadcast
        return target
    views: list[View] = []
    captured = mode.captured(operands, views)
    return op(target, *(on_cpu(captured) if views else operands), **kwargs)


@READERS.register(
    aten.unique_dim.default,
    aten.unique_consecutive.default,
    aten.repeat_interleave.Tensor,
    aten.bincount.default,
    aten.equal.default,
    aten.allclose.default,
)
def run_for_real(mode: HollowMode, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Compute on the CPU and move the result back. Also for ops that have no meta kernel."""
    views: list[View] = []
    captured = mode.captured(args, views)
    if not views and kwargs.get('device') is None:
        return op(*args, **kwargs)
    options = {name: on_cpu(mode.captured(item, views)) for name, item in kwargs.items()}
    result = op(*on_cpu(captured), **options)
    mode.kernels.wait()  # for the size of the result
    floats = next((view.dtype for view in views if view.dtype.is_floating_point), None)

    def placed(item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        dtype = floats if item.is_floating_point() else None
        return mode.place(item, op.overloadpacket.__name__, dtype)

    return tuple(map(placed, result)) if isinstance(result, (tuple, list)) else placed(result)


@READERS.register(aten._unique2.default)
def _unique(
    mode: HollowMode, op: Any, source: Tensor, sort: bool = True, inverse: bool = False, *rest: Any
) -> Any:
    """Sorting a huge map that is one number all over would take gigabytes of host RAM."""
    is_huge = source.is_meta and source.numel() > LARGEST_REAL_TENSOR
    fill = uniform(mode.view_of(source)) if is_huge and not inverse else None
    if fill is None:
        return run_for_real(mode, op, source, sort, inverse, *rest)
    values, positions, counts = op(fill.reshape(1), sort, inverse, *rest)
    return tuple(mode.place(it, '_unique2') for it in (values, positions, counts * source.numel()))


@READERS.register(aten._local_scalar_dense.default)
def _item(mode: HollowMode, op: Any, scalar: Tensor) -> float:
    if scalar.is_meta:
        mode.kernels.wait()
    if scalar.is_meta and scalar.requires_grad:
        return 1.0  # a loss on its way to the log: not worth computing
    return op(mode.read(scalar))


@READERS.register(aten.sum.default)
def _sum(mode: HollowMode, op: Any, source: Tensor, **options: Any) -> Tensor:
    total = mode.functional(op, (source,), options)
    entry = mode.ledger.find(total) if total.is_meta and total.dtype is torch.long else None
    if entry:
        entry.value = folded(entry.value)
    return total


@READERS.register(aten._to_copy.default)
def _move(mode: HollowMode, op: Any, source: Tensor, **options: Any) -> Tensor:
    device, dtype = options.get('device'), options.get('dtype') or source.dtype
    if device is None or (device.type == 'meta') == source.is_meta:
        return mode.functional(op, (source,), options)
    mode.kernels.wait(copied=size_of(source))
    if not source.is_meta:
        return mode.place(source, 'to', dtype)
    if source.numel() > LARGEST_REAL_TENSOR:
        return mode.noise().sample((), dtype).to(dtype, copy=True).expand(source.shape)
    return torch.empty_like(source, device='cpu', dtype=dtype).copy_(mode.read(source))


def _sparse_positions(mode: HollowMode, mask: Tensor) -> list[int] | None:
    """Where the flattened mask is true, if that is known without building it."""
    if not (mask.is_meta and mask.dim() and mask.numel() and mask.is_contiguous()):
        return None
    view = mode.view_of(mask)
    if not isinstance(view.value, SparseMask):
        return None
    inside = range(view.offset, view.offset + mask.numel())
    return [place - view.offset for place in view.value.positions if place in inside]


def _count_true(mode: HollowMode, mask: Tensor) -> int:
    positions = _sparse_positions(mode, mask)
    if positions is not None:
        return len(positions)
    if mask.is_meta:
        value = mode.view_of(mask).value
        if isinstance(value, Noise) and not value.high:
            return mask.numel() if value.fill or mask.is_floating_point() else 0
    return int(torch.count_nonzero(mode.read(mask)))


@READERS.register(aten.nonzero.default)
def _nonzero(mode: HollowMode, op: Any, mask: Tensor) -> Tensor:
    positions = _sparse_positions(mode, mask)
    if positions is not None:
        flat = torch.tensor(positions, dtype=torch.long)
        strides = [mask.shape[axis + 1 :].numel() for axis in range(mask.dim())]
        axes = [flat // stride % size for size, stride in zip(mask.shape, strides)]
        return mode.place(torch.stack(axes, dim=1), 'nonzero')
    if mask.is_meta and mask.numel() > LARGEST_REAL_TENSOR:
        count = _count_true(mode, mask)
        if count > LARGEST_REAL_TENSOR:
            indices = torch.empty((count, mask.dim()), dtype=torch.long, device='meta')
            mode.ledger.record(indices, 'nonzero', mode.noise(False, 0, 0))
            return indices
    return run_for_real(mode, op, mask)


def _as_positions(mode: HollowMode, indices: list[Tensor | None]) -> tuple[list[Any], int]:
    """Masks as the index tensors that the kernel turns them into, and the bytes those take."""
    positions: list[Tensor | None] = []
    size = 0
    for index in indices:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            count = _count_true(mode, index)
            positions += [torch.empty(count, dtype=torch.long, device='meta')] * index.dim()
            size += count * index.dim() * 8
        else:
            positions.append(index)
    return positions, size


@READERS.register(aten.index.Tensor)
def _index(mode: HollowMode, op: Any, source: Tensor, indices: list[Tensor | None]) -> Tensor:
    if not source.is_meta:
        indices = [index if index is None else mode.read(index) for index in indices]
        if source.numel() <= LARGEST_REAL_TENSOR or any(source.stride()):
            return op(source, indices)
        stand_in = torch.empty_like(source, device='meta')
        shape = op(stand_in, _as_positions(mode, indices)[0]).shape
        return source.new_ones(()).expand(shape)
    positions, scratch = _as_positions(mode, indices)
    output = mode.functional(op, (source, indices), {}, shaped_like=(source, positions))
    mode.ledger.scratch([scratch], 'index')
    if any(given is not used for given, used in zip(indices, positions)):
        mode.kernels.wait()  # for the count of a mask
    return output


@READERS.register(aten.masked_select.default)
def _masked_select(mode: HollowMode, op: Any, source: Tensor, mask: Tensor) -> Tensor:
    source, mask = torch.broadcast_tensors(source, mask)
    return _index(mode, aten.index.Tensor, source, [mask])


@READERS.register(aten.isnan.default, aten.isinf.default)
def _all_finite(mode: HollowMode, op: Any, values: Tensor) -> Tensor:
    """Noise can make a NaN that a healthy run never has, and some heads assert on it."""
    if not values.is_meta:
        return op(values)
    return mode.functional(aten.zeros_like.default, (values,), {'dtype': torch.bool})


@READERS.register(aten.gt.Scalar, aten.ge.Scalar)
def _exceeds(mode: HollowMode, op: Any, scores: Tensor, threshold: float) -> Tensor:
    is_score = threshold in mode.score_thresholds and scores.is_floating_point()
    if not (is_score and scores.is_meta):
        return mode.functional(op, (scores, threshold), {})
    passed = torch.empty(scores.shape, dtype=torch.bool, device='meta')
    contents = SparseMask(scores.numel(), confident_positions(scores.numel()))
    mode.ledger.record(passed, op.overloadpacket.__name__, contents)
    mode.candidates.note_test(passed, threshold, len(contents.positions))
    return passed
