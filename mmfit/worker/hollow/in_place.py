"""Where autograd updates a tensor in place on a card, but makes a new one on `meta`."""

from __future__ import annotations

from collections import Counter
from contextlib import contextmanager
from typing import Any, Iterable, Iterator

import torch
from torch import Tensor

aten = torch.ops.aten
_SUMS_IN_PLACE_FROM = (2, 0)

# The gradient of a selection is a tensor of zeros, with the incoming gradient written into it.
_WRITERS = {
    aten.index_put: ('IndexBackward0',),
    aten.index_add: ('IndexSelectBackward0',),
    aten.scatter_add: ('GatherBackward0',),
    aten.masked_scatter: ('MaskedSelectBackward0',),
    aten.scatter: ('MaxBackward0', 'MinBackward0', 'TopkBackward0', 'SortBackward0'),
}
OPS = frozenset({aten.add, *_WRITERS})


class InPlaceUpdates:
    def __init__(self, torch_version: tuple[int, int]) -> None:
        self._sums_in_place = torch_version >= _SUMS_IN_PLACE_FROM
        self._handing_on: Any = None  # the last watched node to have made its gradients

    @contextmanager
    def watching(self, roots: Iterable[Tensor]) -> Iterator[None]:
        """Around a backward pass."""
        nodes = _nodes_that_share_an_input(roots) if self._sums_in_place else []
        for node in nodes:
            node.register_hook(self._note_node)
        try:
            yield
        finally:
            self._handing_on = None

    def _note_node(self, *gradients: Any) -> None:
        self._handing_on = torch._C._current_autograd_node()

    def overwrites(self, op: Any, first: Tensor, result: Tensor) -> bool:
        """Whether a card would write `result` into `first`, if nothing else holds that."""
        node = torch._C._current_autograd_node()
        if node is None or torch.is_grad_enabled():
            return False
        if op.overloadpacket is not aten.add:
            return node.name() in _WRITERS[op.overloadpacket]
        # An addition after the node's own work sums the gradients of a tensor with several uses.
        alike = (first.shape, first.dtype) == (result.shape, result.dtype)
        return node is self._handing_on and alike and not first._is_view()


def _nodes_that_share_an_input(roots: Iterable[Tensor]) -> list[Any]:
    uses: Counter[tuple[Any, int]] = Counter()
    nodes = {root.grad_fn for root in roots if root.grad_fn is not None}
    waiting = list(nodes)
    while waiting:
        for earlier, output in waiting.pop().next_functions:
            if earlier is not None:
                uses[earlier, output] += 1
                if earlier not in nodes:
                    nodes.add(earlier)
                    waiting.append(earlier)
    return [node for node in nodes if any(uses[edge] > 1 for edge in node.next_functions)]
