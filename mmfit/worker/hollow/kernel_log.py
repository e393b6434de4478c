"""Add up a step's kernels, in the stretches during which the host can run ahead of the card."""

from __future__ import annotations

import math
from typing import Any, Iterable, Sequence

import torch
from torch import Tensor

from mmfit.core.kernel_work import Convolution, KernelWork

aten = torch.ops.aten

UNINITIALISED = frozenset({aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty})
# Parts of ops' names, so that each covers its backward too.
_REDUCING = ('norm', 'softmax', 'sum', 'mean', 'var', 'nll_loss', 'max', 'min')
_GATHERING = ('index', 'gather', 'scatter', 'pool', 'upsample', 'grid_sampler', 'sort', 'topk')
_READ_IN_PART = frozenset({aten.index, aten.index_select, aten.gather, aten.embedding})


class KernelLog:
    def __init__(self) -> None:
        self.calls = 0
        self._launched = self._at_last_wait = KernelWork()
        self._stretches: dict[int, KernelWork] = {}

    @property
    def total(self) -> KernelWork:
        return self._launched._replace(calls=self.calls)

    def add(self, work: KernelWork) -> None:
        self._launched = self._launched.plus(work)

    def wait(self, copied: int = 0) -> None:
        self.add(KernelWork(waits=1, copied=copied))
        self._end_stretch()

    def repeat(self, work: KernelWork, times: float = 1) -> None:
        """Stand in for code that is not traced again."""
        self.calls += round(work.calls * times)
        self.add(work.times(times))
        if work.waits:
            self._end_stretch()

    def take(self) -> list[KernelWork]:
        """The stretches since this was last called."""
        self._end_stretch()
        stretches, self._stretches = self._stretches, {}
        return list(stretches.values())

    def _end_stretch(self) -> None:
        """Those with kernels of about one size are bound by the same thing, so they are joined."""
        work, self._at_last_wait = self.total.minus(self._at_last_wait), self.total
        moved = work.layer_bytes + work.streamed + work.reduced + work.gathered
        size = int(math.log2(1 + moved / (1 + work.launches)))
        self._stretches[size] = work.plus(self._stretches.get(size, KernelWork()))


def op_work(
    op: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], convolutions: Iterable[Any]
) -> KernelWork:
    """Of an op that is no matrix product."""
    name = op.overloadpacket.__name__
    moved = moved_bytes([*outputs, *(outputs if op.overloadpacket in _READ_IN_PART else inputs)])
    if op.overloadpacket in UNINITIALISED:
        return KernelWork()
    work = KernelWork()
    for call in convolutions:
        work = work.plus(_convolution_work(Convolution(*call)))
    if work.launches:
        return work
    if any(part in name for part in _GATHERING):
        return KernelWork(launches=1, gathered=moved)
    if torch.Tag.pointwise not in op.tags and any(part in name for part in _REDUCING):
        return KernelWork(launches=1, reduced=moved)
    return KernelWork(launches=1, streamed=moved)


def product_work(operations: float, tensors: Sequence[Tensor]) -> KernelWork:
    kind = 'half' if tensors[0].element_size() == 2 else 'products'
    return KernelWork(launches=1, layer_bytes=moved_bytes(tensors), **{kind: operations})


def moved_bytes(tensors: Iterable[Tensor]) -> int:
    """A broadcast operand is read only once."""
    return sum(
        math.prod(size for size, stride in zip(it.shape, it.stride()) if stride) * it.element_size()
        for it in tensors
        if it.layout == torch.strided
    )


def _convolution_work(call: Convolution) -> KernelWork:
    operations = 2 * math.prod(call.output) * math.prod(call.weight[1:])
    moved = sum(map(math.prod, (call.input, call.output, call.weight))) * call.element_size
    kind = 'winograd' if call.suits_winograd else 'convolutions'
    kind = 'depthwise' if call.is_depthwise else 'half' if call.element_size == 2 else kind
    return KernelWork(launches=1, layer_bytes=moved, **{kind: operations})
