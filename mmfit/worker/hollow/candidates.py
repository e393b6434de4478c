"""What a step would take if more scores passed a test-time threshold than the trace lets pass.

Tensors with a row for each passing score are followed through the ops that keep those rows. A cut
to the best few, such as `nms_pre`, gives another row count and so ends the trail.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmfit.runtime.trained_model import SCORE_SUM, most_passing
from mmfit.worker.hollow.custom_ops import tensors_in
from mmfit.worker.hollow.ledger import Ledger
from mmfit.worker.hollow.peak import peak_bytes

aten = torch.ops.aten


class _Test(NamedTuple):
    threshold: float
    passed: int
    most: int


class _Rows(NamedTuple):
    test: _Test
    rows: int | None  # None for the mask that selects them, which is as large whatever passes


class Candidates:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.followed: dict[int, _Rows] = {}  # by allocation
        self._growth: dict[int, tuple[float, _Test]] = {}  # the bytes that each could gain

    def note_test(self, mask: Tensor, threshold: float, passed: int) -> None:
        most = most_passing(mask.numel(), threshold)
        if most > passed:
            self._follow(mask, _Rows(_Test(threshold, passed, most), None))

    def note_op(self, op: Any, args: Any, result: Any) -> None:
        for source in tensors_in(args):
            entry = self._ledger.find(source) if source.is_meta else None
            found = self.followed.get(entry.index) if entry else None
            if found and (found.rows is None or found.rows in source.shape):
                for output in tensors_in(result):
                    self._pass_on(op, args, source, found, output)

    def shortfall(self) -> tuple[str, float] | None:
        """What was assumed, and the bytes by which the peak could be higher."""
        if not self._growth:
            return None
        events, sizes = self._ledger.events, self._ledger.sizes
        grown = [size + self._growth.get(index, (0,))[0] for index, size in enumerate(sizes)]
        _, test = max(self._growth.values())
        what = (
            f'The estimate lets {test.passed:,} scores pass the threshold of {test.threshold:g}, '
            'and the model allocates memory for each. Even if the scores add up to only '
            f'{SCORE_SUM}, up to {test.most:,} can pass: raise the threshold, or measure with '
            'trained weights.'
        )
        return what, peak_bytes(events, grown) - peak_bytes(events, sizes)

    def _pass_on(self, op: Any, args: Any, source: Tensor, found: _Rows, output: Tensor) -> None:
        is_mask = source.dtype == torch.bool
        axis = None
        if is_mask and op.overloadpacket in (aten.nonzero, aten.masked_select):
            axis = 0
        elif is_mask and op is aten.index.Tensor and source is not args[0]:
            axis = next(axis for axis, index in enumerate(args[1]) if index is not None)
        elif op.overloadpacket is aten.cat and found.rows is not None:
            axis = source.shape.index(found.rows)
        if axis is not None:
            self._follow(output, _Rows(found.test, output.shape[axis]))
        elif found.rows in output.shape or (found.rows is None and output.dtype == torch.bool):
            self._follow(output, found)

    def _follow(self, tensor: Tensor, found: _Rows) -> None:
        entry = self._ledger.find(tensor) if tensor.is_meta else None
        # A view of an older tensor, or a write into one, does not make that any larger.
        is_older = entry and self.followed and entry.index <= next(reversed(self.followed))
        if entry is None or is_older:
            return
        self.followed[entry.index] = found
        if found.rows:
            factor = (found.test.most / found.test.passed) ** tensor.shape.count(found.rows)
            gain = self._ledger.sizes[entry.index] * (factor - 1)
            self._growth[entry.index] = gain, found.test
