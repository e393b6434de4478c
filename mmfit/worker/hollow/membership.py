"""`(a[:, None] != b).all(1)`, the old way to ask which indices of `a` are not in `b`.

With many objects the table of pairs is too large to compute, but the answer is not, and heads that
choose among their positives rely on it to get tensors of matching lengths.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from mmfit.worker.hollow.real_ops import READERS
from mmfit.worker.hollow.values import Call, Noise, Result, TensorLayout

if TYPE_CHECKING:
    from mmfit.worker.hollow.mode import HollowMode

aten = torch.ops.aten


class _Pairs(Noise):
    """A table that is noise to any op but `reduction` over its rows, which `answer` gives."""

    __slots__ = ('reduction', 'answer')
    reduction: Any
    answer: Result


@READERS.register(aten.eq.Tensor, aten.ne.Tensor)
def _compare(mode: HollowMode, op: Any, first: Tensor, second: Tensor) -> Tensor:
    table = mode.functional(op, (first, second), {})
    is_outer = table.is_meta and first.shape[1:] == (1,) and second.dim() == 1
    entry = mode.ledger.find(table) if is_outer and not first.is_floating_point() else None
    if entry and isinstance(entry.value, Noise) and mode.values_matter:
        differs = op is aten.ne.Tensor

        def members(column: Tensor, row: Tensor) -> Tensor:
            return torch.isin(column[:, 0], row, invert=differs)

        views: list[Any] = []
        call = Call(members, mode.captured((first, second), views), {}, views, in_place=False)
        entry.value = pairs = _Pairs(entry.value.seed)
        pairs.reduction = aten.all.dim if differs else aten.any.dim
        pairs.answer = Result(call, 0, TensorLayout(first.shape[:1], (1,), torch.bool))
    return table


@READERS.register(aten.all.dim, aten.any.dim)
def _reduce(mode: HollowMode, op: Any, table: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    result = mode.functional(op, (table, dim, keepdim), {})
    is_by_row = table.is_meta and table.dim() == 2 and dim in (1, -1) and table.is_contiguous()
    view = mode.view_of(table) if is_by_row else None
    if view and isinstance(view.value, _Pairs) and view.value.reduction is op:
        entry = mode.ledger.find(result)
        if entry and view.capacity == table.numel():
            entry.value = view.value.answer
    return result
