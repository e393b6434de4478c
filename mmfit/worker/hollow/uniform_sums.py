"""Sum a mask that is one value all over, or its product with a row or a column, by arithmetic.

Heads find each object's centre that way, and the masks of a crowded image are too many to be known.
"""

from __future__ import annotations

import torch
from torch import Tensor

from mmfit.worker.hollow.values import Call, Noise, Result, Value, View

_SMALL = 1 << 14


def folded(total: Value) -> Value:
    """`total`, the sum of a whole tensor, already worked out where that is quick."""
    view = total.call.views[0] if total.call else None
    if view is None or view.dtype.is_floating_point or view.shape.numel() <= _SMALL:
        return total
    compact = _uniform(view)
    if compact is None:
        compact = _product(view)
    if compact is None:
        return total
    Call.elements_read += view.shape.numel()  # shortcuts must not depend on what could be folded
    return Value(compact.sum() * (view.shape.numel() // compact.numel()))


def _uniform(view: View) -> Tensor | None:
    value = view.value
    if isinstance(value, Noise) and not (value.high or view.dtype.is_floating_point):
        return value.sample((), view.dtype)
    return None


def _product(view: View) -> Tensor | None:
    """The contents, before they are broadcast."""
    value, call = view.value, view.value.call
    if not (isinstance(value, Result) and call and call.op is torch.ops.aten.mul.Tensor):
        return None
    if value.layout != (view.shape, view.stride, view.dtype) or len(call.views) != 2:
        return None
    mask, factor = sorted(call.views, key=lambda each: -each.shape.numel())
    fill = _uniform(mask)
    if fill is None or factor.shape.numel() > _SMALL:
        return None
    return (fill * factor.read()).to(view.dtype)
