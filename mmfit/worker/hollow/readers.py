"""Ops that need a device tensor's contents: for a Python value, or for their output's shape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

import torch
from torch import Tensor

from mmfit.worker.hollow.cpu_ops import LARGEST_REAL_TENSOR
from mmfit.worker.hollow.values import Noise, on_cpu

if TYPE_CHECKING:
    from mmfit.worker.hollow.mode import HollowMode

aten = torch.ops.aten
Handler = Callable[['HollowMode', Any, Any, Any], Any]
HANDLERS: dict[Any, Handler] = {}

# Scores that pass a test-time threshold. Noise would pass none or millions; a trained model on a
# crowded image passes enough to fill NMS, whose usual input limit is 1000.
CONFIDENT_CANDIDATES = 2000


def _handles(*ops: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(ops, handler))
        return handler

    return register


@_handles(
    aten._unique2.default,
    aten.unique_dim.default,
    aten.unique_consecutive.default,
    aten.repeat_interleave.Tensor,
    aten.bincount.default,
    aten.equal.default,
    aten.allclose.default,
)
def run_for_real(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Any:
    """Also the fallback for any op that torch has no meta kernel for."""
    views: list[Any] = []
    captured = mode.captured(args, views)
    if not views and kwargs.get('device') is None:
        return op(*args, **kwargs)
    options = {name: on_cpu(mode.captured(item, views)) for name, item in kwargs.items()}
    result = op(*on_cpu(captured), **options)
    floats = next((view.dtype for view in views if view.dtype.is_floating_point), None)

    def placed(item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        return mode.place(
            item, op.overloadpacket.__name__, floats if item.dtype.is_floating_point else None
        )

    return tuple(map(placed, result)) if isinstance(result, (tuple, list)) else placed(result)


@_handles(aten._local_scalar_dense.default)
def _item(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Any:
    if args[0].is_meta and args[0].requires_grad:
        return 1.0  # a loss on its way to the log: not worth computing
    return op(mode.read(args[0]))


@_handles(aten._to_copy.default)
def _move(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Tensor:
    source, device = args[0], kwargs.get('device')
    if device is None or (device.type == 'meta') == source.is_meta:
        return mode.functional(op, args, kwargs)
    dtype = kwargs.get('dtype') or source.dtype
    if not source.is_meta:
        return mode.place(source, 'to', dtype)
    if source.numel() > LARGEST_REAL_TENSOR:
        return mode.noise().sample((), dtype).to(dtype, copy=True).expand(source.shape)
    return torch.empty_like(source, device='cpu', dtype=dtype).copy_(mode.read(source))


def _count_true(mode: HollowMode, mask: Tensor) -> int:
    if mask.is_meta:
        value = mode.view_of(mask).value
        if isinstance(value, Noise) and not value.high:
            return mask.numel() if value.fill or mask.is_floating_point() else 0
    return int(torch.count_nonzero(mode.read(mask)))


@_handles(aten.nonzero.default)
def _nonzero(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Tensor:
    mask = args[0]
    if mask.is_meta and mask.numel() > LARGEST_REAL_TENSOR:
        count = _count_true(mode, mask)
        if count > LARGEST_REAL_TENSOR:
            indices = torch.empty((count, mask.dim()), dtype=torch.long, device='meta')
            mode.ledger.record(indices, 'nonzero', mode.noise(False, 0, 0))
            return indices
    return run_for_real(mode, op, args, kwargs)


def _as_positions(mode: HollowMode, indices: Any) -> tuple[list[Any], int]:
    """Masks as the index tensors that the kernel turns them into, and the bytes those take."""
    positions, size = [], 0
    for index in indices:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            count = _count_true(mode, index)
            positions += [torch.empty(count, dtype=torch.long, device='meta')] * index.dim()
            size += count * index.dim() * 8
        else:
            positions.append(index)
    return positions, size


@_handles(aten.index.Tensor)
def _index(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Tensor:
    source, indices = args
    if not source.is_meta:
        indices = [index if index is None else mode.read(index) for index in indices]
        if source.numel() <= LARGEST_REAL_TENSOR or any(source.stride()):
            return op(source, indices)
        stand_in = torch.empty_like(source, device='meta')
        shape = op(stand_in, _as_positions(mode, indices)[0]).shape
        return source.new_ones(()).expand(shape)
    positions, scratch = _as_positions(mode, indices)
    output = mode.functional(op, args, kwargs, shaped_like=(source, positions))
    mode.ledger.scratch([scratch], 'index')
    return output


@_handles(aten.masked_select.default)
def _masked_select(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Tensor:
    source, mask = torch.broadcast_tensors(*args)
    return _index(mode, aten.index.Tensor, (source, [mask]), {})


@_handles(aten.isnan.default, aten.isinf.default)
def _never(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Tensor:
    """Noise can make a NaN that a healthy run never has, and some heads assert on it."""
    if not args[0].is_meta:
        return op(*args)
    return mode.functional(aten.zeros_like.default, args, {'dtype': torch.bool})


@_handles(aten.gt.Scalar, aten.ge.Scalar)
def _exceeds(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Tensor:
    scores, threshold = args
    is_score = threshold in mode.score_thresholds and scores.is_floating_point()
    if not (is_score and scores.is_meta and scores.numel() <= 16 * LARGEST_REAL_TENSOR):
        return mode.functional(op, args, kwargs)
    passed = torch.zeros(scores.numel(), dtype=torch.bool)
    passed[:: max(scores.numel() // CONFIDENT_CANDIDATES, 1)] = True
    return mode.place(passed.view(scores.shape), op.overloadpacket.__name__)
