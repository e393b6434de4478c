"""Sum a mask that is one value all over, or its product with a row or a column, by arithmetic.

Heads find each object's centre that way, and the masks of a crowded image are too many to be known.
So that those objects do not all claim one cell, each mask is given a centre of its own.
"""

from __future__ import annotations

import torch
from torch import Tensor

from mmfit.worker.hollow.values import Call, Noise, Result, Value, View

_SMALL = 1 << 14
_STEPS = (0.7548776662, 0.5698402910)  # their multiples, modulo 1, cover a square evenly


def folded(total: Value) -> Value:
    """`total`, the sum of a whole tensor, already worked out where that is quick."""
    view = total.call.views[0] if total.call else None
    if view is None or view.dtype.is_floating_point or view.shape.numel() <= _SMALL:
        return total
    compact = uniform(view)
    if compact is None:
        compact = _product(view)
    if compact is None:
        return total
    Call.elements_read += view.shape.numel()  # shortcuts must not depend on what could be folded
    return Value(compact.sum() * (view.shape.numel() // compact.numel()))


def uniform(view: View) -> Tensor | None:
    """The one integer that stands for all of these, if one does."""
    value = view.value
    if isinstance(value, Noise) and not (value.high or view.dtype.is_floating_point):
        return value.sample((), view.dtype)
    return None


def _product(view: View) -> Tensor | None:
    """The contents, before they are broadcast. Of coordinates, only the mask's centre is kept."""
    value, call = view.value, view.value.call
    if not (isinstance(value, Result) and call and call.op is torch.ops.aten.mul.Tensor):
        return None
    if value.layout != (view.shape, view.stride, view.dtype) or len(call.views) != 2:
        return None
    mask, factor = sorted(call.views, key=lambda each: -each.shape.numel())
    fill = uniform(mask)
    if fill is None or factor.shape.numel() > _SMALL:
        return None
    weights = factor.read()
    if mask.dtype is torch.bool and len(mask.shape) == 2 and weights.numel() in mask.shape:
        number = mask.offset // mask.shape.numel() + 1  # in its stack of masks
        share = number * _STEPS[weights.shape[-1] > 1] % 1
        weights = weights.flatten()[int(share * weights.numel())]
    return (fill * weights).to(view.dtype)
