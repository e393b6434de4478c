"""The contents of device tensors, worked out only when the model's code reads them.

Each storage points at a `Value`. Cheap ops are kept as unevaluated calls, so boxes decoded from a
head's output are still boxes. Heavy ops cut the chain and yield seeded noise.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, NamedTuple, Sequence

import torch

POOL_ELEMENTS = 1 << 22
_CPU = torch.device('cpu')
_WIDENING = (torch.ops.aten._softmax.default, torch.ops.aten._log_softmax.default)
_HALVES = (torch.float16, torch.bfloat16)  # evaluated as float32: CPU kernels for them are few


class TensorLayout(NamedTuple):
    shape: torch.Size
    stride: Sequence[int]
    dtype: torch.dtype


class Value:
    """`base` is a CPU tensor whose storage mirrors the device storage, element for element."""

    __slots__ = ('base', 'call', 'readers')

    def __init__(self, base: torch.Tensor | None = None, call: Call | None = None) -> None:
        self.base, self.call = base, call
        self.readers = 0  # unevaluated calls that still need this version


class Noise(Value):
    """Made-up contents, for the output of an op that is too costly to compute.

    Floats are normal where a layer made them and otherwise lie in (0, 1), which suits
    probabilities and overlaps alike. Integers are indices below `high`, or else all `fill`.
    Booleans are true, which selects the most.
    """

    __slots__ = ('seed', 'normal', 'high', 'fill')

    def __init__(self, seed: int, normal: bool = False, high: int = 0, fill: int = 1) -> None:
        super().__init__()
        self.seed, self.normal, self.high, self.fill = seed, normal, high, fill

    def sample(self, shape: Sequence[int], dtype: torch.dtype, offset: int = 0) -> torch.Tensor:
        """May alias the shared pool: copy it before writing."""
        if not (dtype.is_floating_point or self.high):
            return torch.full((), self.fill).to(dtype).expand(shape)
        count = math.prod(shape)
        if count > POOL_ELEMENTS:
            return self.sample((), dtype, offset).expand(shape)
        start = (self.seed * 7919 + offset * 31) % (POOL_ELEMENTS - count + 1)
        numbers = _pool(self.normal)[start : start + count].view(tuple(shape))
        return (numbers if dtype.is_floating_point else numbers * self.high).to(_computed_as(dtype))


class Zeros(Noise):
    """Integers too many to compute, yet known to be zero until something writes to them."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(0, fill=0)


@functools.lru_cache(maxsize=None)
def _pool(normal: bool) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    if normal:
        return torch.randn(POOL_ELEMENTS, generator=generator)
    return torch.empty(POOL_ELEMENTS).uniform_(0.001, 0.999, generator=generator)


class View:
    """A device tensor as it was when an op read it."""

    __slots__ = ('value', 'shape', 'stride', 'offset', 'dtype', 'capacity')

    def __init__(self, value: Value, tensor: torch.Tensor) -> None:
        self.value = value
        self.shape, self.stride = tensor.shape, tensor.stride()
        self.offset, self.dtype = int(tensor.storage_offset()), tensor.dtype
        self.capacity = tensor.untyped_storage().nbytes() // tensor.element_size()

    def read(self) -> torch.Tensor:
        """The contents, not to be written to."""
        _evaluate(self.value)
        value = self.value
        if isinstance(value, Noise):
            if self.capacity > POOL_ELEMENTS or not (self.dtype.is_floating_point or value.high):
                return value.sample(self.shape, self.dtype, self.offset)
            return self.within(value.sample((self.capacity,), self.dtype))
        assert value.base is not None
        return self.within(value.base).to(_computed_as(self.dtype))

    def within(self, base: torch.Tensor) -> torch.Tensor:
        return base.as_strided(self.shape, self.stride, base.storage_offset() + self.offset)

    def writable_base(self) -> torch.Tensor:
        value = self.value
        if isinstance(value, Noise):
            return value.sample((self.capacity,), self.dtype).clone()
        assert value.base is not None
        if value.readers == 1 and isinstance(value, Result):
            return value.base  # nothing else can see this version any more
        whole = value.base.as_strided((self.capacity,), (1,))
        return whole.to(_computed_as(self.dtype), copy=True)


class Result(Value):
    """Output `position` of a call, or with no layout, the storage that the call wrote into."""

    __slots__ = ('position', 'layout')

    def __init__(self, call: Call, position: int = 0, layout: TensorLayout | None = None) -> None:
        super().__init__(call=call)
        self.position, self.layout = position, layout


class SparseMask(Result):
    """A mask that is true only at `positions` of its storage. It is built only if it is read."""

    __slots__ = ('positions',)

    def __init__(self, elements: int, positions: slice) -> None:
        def build() -> torch.Tensor:
            mask = torch.zeros(elements, dtype=torch.bool)
            mask[positions] = True
            return mask

        super().__init__(Call(build, [], {}, [], in_place=False))
        self.positions = range(elements)[positions]


class Call:
    """An op with its arguments, device tensors replaced by views."""

    __slots__ = ('op', 'args', 'kwargs', 'views', 'in_place', 'on_failure', 'outputs')
    elements_read = 0  # by all calls, as a measure of their cost

    def __init__(
        self,
        op: Any,
        args: Any,
        kwargs: Any,
        views: list[View],
        in_place: bool,
        on_failure: Callable[[Any, Exception], None] | None = None,
    ) -> None:
        self.op, self.args, self.kwargs = op, args, kwargs
        self.on_failure = on_failure
        self.views, self.in_place = views, in_place
        self.outputs: Sequence[torch.Tensor | None] | None = None
        for view in views:
            view.value.readers += 1

    def run(self) -> None:
        args = on_cpu(self.args)
        kwargs = {name: on_cpu(item) for name, item in self.kwargs.items()}
        if self.op in _WIDENING:  # its input is computed in fp32 already
            args[2] = False
        if self.in_place:
            base = self.args[0].writable_base()
            args[0] = self.args[0].within(base)
        try:
            result = self.op(*args, **kwargs)
        except (RuntimeError, IndexError) as error:
            if self.on_failure is None:
                raise
            self.on_failure(self.op, error)
            result = ()  # noise broke a precondition, such as an index in range
        if self.in_place:
            result = base
        self.outputs = result if isinstance(result, (tuple, list)) else (result,)
        for view in self.views:
            view.value.readers -= 1
            Call.elements_read += view.shape.numel()
        self.args = self.kwargs = None
        self.views = []


def on_cpu(item: Any) -> Any:
    """An op's argument as the CPU kernel needs it."""
    if isinstance(item, View):
        return item.read()
    if isinstance(item, (list, tuple)):
        return [on_cpu(part) for part in item]
    if isinstance(item, torch.device):
        return _CPU
    return _computed_as(item) if isinstance(item, torch.dtype) else item


def _computed_as(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in _HALVES else dtype


def _evaluate(goal: Value) -> None:
    """Iterative, because a loop over objects makes chains deeper than Python's stack."""
    pending = [goal]
    while pending:
        value = pending[-1]
        call = value.call
        if call is not None:
            waiting = [view.value for view in call.views if view.value.call is not None]
            if waiting:
                pending.extend(reversed(waiting))  # a chain of writes first, or operands pile up
                continue
            if call.outputs is None:
                call.run()
            assert isinstance(value, Result) and call.outputs is not None
            output = call.outputs[value.position] if call.outputs else None
            value.base, value.call = _laid_out(output, value.layout), None
        pending.pop()


def _laid_out(output: Any, layout: TensorLayout | None) -> torch.Tensor:
    if layout is None:
        return output
    fits = output is not None and output.shape == layout.shape
    dtype = _computed_as(layout.dtype)
    if fits and output.stride() == layout.stride and output.dtype == dtype:
        return output
    base = torch.empty_strided(layout.shape, layout.stride, dtype=dtype)
    return base.copy_(output if fits else Noise(0, fill=0).sample(layout.shape, dtype))
