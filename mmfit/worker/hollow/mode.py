"""The dispatch mode that every op of a traced step passes through."""

from __future__ import annotations

import math
import re
from typing import Any, Callable, Iterable

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from mmfit.core.kernel_work import KernelWork
from mmfit.core.results import Unfollowed
from mmfit.core.units import MIB
from mmfit.worker.hollow import (
    custom_ops,
    in_place,
    membership,  # noqa: F401 (registers its rules)
    op_effects,
    real_ops,
)
from mmfit.worker.hollow.candidates import Candidates
from mmfit.worker.hollow.kernel_log import UNINITIALISED, KernelLog, moved_bytes
from mmfit.worker.hollow.ledger import Ledger
from mmfit.worker.hollow.op_effects import MATRIX_PRODUCTS, OpEffects, Platform, effort_of
from mmfit.worker.hollow.values import Call, Noise, Result, Value, View, Zeros, on_cpu

aten = torch.ops.aten
META = torch.device('meta')
_EFFECTS: dict[tuple[Any, ...], OpEffects] = {}
_MOST_EFFECTS = 200_000
_LARGE_NOISE = 1 << 16
_COPIED_WHEN_CAPTURED = 1 << 16  # small CPU operands, which the code may write to later
_BOOKKEEPING = ('prim', 'profiler')  # namespaces whose ops allocate nothing
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# On CUDA, in some torch from 2.1 on.
_LACKS_BF16 = re.compile(
    r'grid_sampler|fft|linalg_(?!vector_norm)|median|kthvalue|unpool|replication_pad|lstm|gru|ctc'
)
_USE_CUBLAS = frozenset({*MATRIX_PRODUCTS, aten.mv, aten.addmv, aten.dot})
_SAME_TYPE_OPERANDS = {  # CUDA refuses these when their floats differ in type
    aten.convolution: slice(0, 2),
    aten.mm: slice(0, 2),
    aten.bmm: slice(0, 2),
    aten.addmm: slice(1, 3),
    aten.baddbmm: slice(1, 3),
    aten.index_put_: slice(0, 3, 2),
}


class HollowMode(TorchDispatchMode):
    current: HollowMode  # for the stand-ins that torch and mmcv call without a context

    def __init__(self, platform: Platform) -> None:
        super().__init__()
        self.platform = platform
        self.ledger = Ledger()
        self.updates = in_place.InPlaceUpdates(platform.torch)
        self.kernels = KernelLog()
        self.left_torch = False  # a float went to a compiled kernel or to numpy
        self.effort_limit: float = 1 << 21  # values that take milliseconds to compute
        self.values_matter = True  # off after the forward pass, which saves time
        self.score_thresholds: frozenset[float] = frozenset()
        self.candidates = Candidates(self.ledger)
        self.amp_hazards: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self.unfollowed: dict[str, Unfollowed] = {}  # by `what`
        self.checkpointed_calls = 0
        self.used_blas = False
        self._handlers: dict[Any, Callable[..., Any]] = {}
        HollowMode.current = self

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and the guard would slow every op

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.kernels.calls += 1
        handler = self._handlers.get(op)
        if handler is None:
            handler = self._handlers[op] = _choose_handler(op)
        with torch._C.DisableTorchFunction():
            result = handler(self, op, args, kwargs or {})
            if self.candidates.followed:
                self.candidates.note_op(op, args, result)
            return result

    def view_of(self, tensor: Tensor) -> View:
        entry = self.ledger.find(tensor) or self.ledger.record(tensor, 'empty', self.noise())
        return View(entry.value, tensor)

    def read(self, tensor: Tensor) -> Tensor:
        return self.view_of(tensor).read() if tensor.is_meta else tensor

    def noise(self, *options: Any) -> Noise:
        return Noise(len(self.ledger.sizes), *options)

    def place(self, contents: Tensor, op: str, dtype: torch.dtype | None = None) -> Tensor:
        """A device tensor with known contents."""
        tensor = torch.empty_like(contents, device=META, dtype=dtype)
        dense = contents.stride() == tensor.stride()
        if dense or self._affords(contents):
            small = contents.numel() <= _COPIED_WHEN_CAPTURED
            value = Value(contents.detach() if dense and not small else contents.clone())
        else:
            value = self.noise()
        self.ledger.record(tensor, op, value)
        return tensor

    def note_kernel(self, touched: Iterable[Tensor]) -> None:
        """A compiled kernel takes as long as gathering its inputs and outputs."""
        moved = moved_bytes(tensor for tensor in touched if tensor.is_meta)
        if moved:
            self.left_torch = True
            self.kernels.add(KernelWork(launches=1, gathered=moved))

    @property
    def suits_bf16(self) -> bool:
        return not (self.left_torch or any(_LACKS_BF16.search(str(op)) for op in self._handlers))

    def note_hazard(self, what: str) -> None:
        module, function = self.ledger.caller()
        self.amp_hazards[f'{what} in {function or module or "backward"}'] = None

    def note_unfollowed(self, what: str, most_bytes: float | None = None) -> None:
        """Of several notes of one thing, the one that could add most is kept."""
        most_mib = None if most_bytes is None else math.ceil(most_bytes / MIB)
        earlier = self.unfollowed.get(what)
        if earlier is None or most_mib is None or not earlier.could_fill(most_mib):
            self.unfollowed[what] = Unfollowed(what, most_mib)

    def effects(
        self, op: Any, args: Any, kwargs: Any, key: list[Any], inputs: list[Tensor]
    ) -> OpEffects:
        version = self.platform.torch
        frozen = (op, version, *key)
        found = _EFFECTS.get(frozen)
        if found is None:
            if len(_EFFECTS) > _MOST_EFFECTS:
                _EFFECTS.clear()
            found = _EFFECTS[frozen] = op_effects.derive(op, args, kwargs, inputs, version)
        return found

    def functional(self, op: Any, args: Any, kwargs: Any, shaped_like: Any = None) -> Any:
        """Run an op that returns new tensors. `shaped_like` replaces `args` for shapes alone."""
        key: list[Any] = []
        inputs: list[Tensor] = []
        op_effects.signature(shaped_like or args, key, inputs)
        if kwargs:
            op_effects.signature(kwargs.items(), key, inputs)
        device = kwargs.get('device')
        if not (device == META if device else any(tensor.is_meta for tensor in inputs)):
            return real_ops.run_on_cpu(self, op, args, kwargs, key, inputs)
        try:
            effects = self.effects(op, shaped_like or args, kwargs, key, inputs)
        except NotImplementedError:
            return real_ops.run_for_real(self, op, *args, **kwargs)
        self.used_blas |= op.overloadpacket in _USE_CUBLAS
        if effects.aliases_input:
            return op(*args, **kwargs)
        call = None
        if effects.effort <= self.effort_limit and self._follows_values():
            if op.overloadpacket in op_effects.SHAPE_ONLY:
                like, *options = args
                shell = torch.zeros((), dtype=on_cpu(like.dtype)).expand(like.shape)
                call = Call(op, [shell, *options], kwargs, [], False, self._note_failure)
            elif not (op.overloadpacket in UNINITIALISED or self._reads_noise(effects, inputs)):
                call = self._capture(op, args, kwargs, in_place=False)
        noise = (False, 0, 0) if op.overloadpacket in UNINITIALISED else effects.noise
        outputs: list[Tensor | None] = []
        for position, layout in enumerate(effects.layouts):
            output = None
            if layout is not None:
                output = torch.empty_strided(*layout[:2], dtype=layout.dtype, device=META)
                value = Result(call, position, layout) if call else self.noise(*noise)
                if not (call or layout.dtype.is_floating_point) and self._gives_zeros(op, args):
                    value = Zeros()
                self.ledger.record(output, op.overloadpacket.__name__, value)
            outputs.append(output)
        if effects.scratch or effects.convolutions:
            self.ledger.scratch(effects.scratch, op.overloadpacket.__name__, effects.convolutions)
        self.kernels.add(effects.work)
        return effects.container(outputs) if effects.container else outputs[0]

    def in_place(self, op: Any, args: Any, kwargs: Any) -> Any:
        target, *operands = args
        if not target.is_meta:
            return real_ops.write_on_cpu(self, op, target, operands, kwargs)
        given = [item for item in operands if isinstance(item, Tensor)]
        self.kernels.add(KernelWork(launches=1, streamed=moved_bytes([target, target, *given])))
        if self._follows_values():
            entry = self.ledger.record(target, op.overloadpacket.__name__, self.noise())
            elements = target.untyped_storage().nbytes() // target.element_size()
            if effort_of(target, elements) <= self.effort_limit and self._affords(*operands):
                entry.value = Result(self._capture(op, args, kwargs, in_place=True))
            elif isinstance(entry.value, Zeros):
                entry.value = self.noise(False, 0, 0)
            elif not isinstance(entry.value, Noise):
                entry.value = self.noise()
        return target

    def _gives_zeros(self, op: Any, args: Any) -> bool:
        """Code that has painted nothing on a blank map relies on finding nothing there."""
        finds_nothing = op is aten.sum.default or (op is aten.eq.Scalar and args[1] != 0)
        if finds_nothing:
            return isinstance(self.view_of(args[0]).value, Zeros)
        return op.overloadpacket in (aten.zeros, aten.zeros_like, aten.new_zeros)

    def _affords(self, *items: Any) -> bool:
        tensors = (item for item in items if isinstance(item, Tensor))
        return all(effort_of(tensor, tensor.numel()) <= self.effort_limit for tensor in tensors)

    def _follows_values(self) -> bool:
        return self.values_matter or torch.is_grad_enabled()  # checkpoints replay the forward

    def _reads_noise(self, effects: OpEffects, inputs: list[Tensor]) -> bool:
        """Whether a large input was not computed. Its noise stands for the result of several ops,
        so running the remaining ones on it could give values of any range."""
        first = effects.layouts[0] if effects.largest >= _LARGE_NOISE else None
        if first is None or not first.dtype.is_floating_point:
            return False
        large = (t for t in inputs if t.is_meta and t.numel() >= _LARGE_NOISE)
        values = (self.view_of(t).value for t in large if t.is_floating_point())
        return any(isinstance(value, Noise) and not value.normal for value in values)

    def _capture(self, op: Any, args: Any, kwargs: Any, in_place: bool) -> Call:
        views: list[View] = []
        captured = {name: self.captured(item, views) for name, item in kwargs.items()}
        return Call(op, self.captured(args, views), captured, views, in_place, self._note_failure)

    def _note_failure(self, op: Any, error: Exception) -> None:
        reason = str(error).partition('\n')[0]
        self.note_unfollowed(
            f'{op.overloadpacket.__name__} failed on made-up values ({reason}), so the sizes '
            f'that {self.ledger.caller()[1] or "the model"} takes from its result may be too small.'
        )

    def captured(self, item: Any, views: list[View]) -> Any:
        if isinstance(item, Tensor):
            if item.is_meta:
                views.append(self.view_of(item))
                return views[-1]
            return item.clone() if item.numel() <= _COPIED_WHEN_CAPTURED else item
        if isinstance(item, (list, tuple)):
            return [self.captured(part, views) for part in item]
        return item


def _choose_handler(op: Any) -> Callable[..., Any]:
    if op in real_ops.READERS:
        return lambda mode, op, args, kwargs: real_ops.READERS[op](mode, op, *args, **kwargs)
    handler = _handler_from_schema(op)
    if op.overloadpacket in in_place.OPS and handler is HollowMode.functional:
        return _maybe_in_place
    operands = _SAME_TYPE_OPERANDS.get(op.overloadpacket)
    if operands is None:
        return handler

    def checked(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Any:
        first, second = args[operands]
        is_number = not (second.dim() or second.is_meta)  # a scalar on the card is not one
        if first.dtype != second.dtype and first.is_meta and not is_number:
            name = op.overloadpacket.__name__
            mode.note_hazard(f'{name} on both {first.dtype} and {second.dtype}')
            if op.overloadpacket in MATRIX_PRODUCTS:
                retyped = [torch.empty_like(item, dtype=first.dtype) for item in args]
                return mode.functional(op, args, kwargs, shaped_like=retyped)
        return handler(mode, op, args, kwargs)

    return checked


def _handler_from_schema(op: Any) -> Callable[..., Any]:
    schema = op._schema
    if op.namespace not in ('aten', 'torchvision'):
        return _run_unchanged if op.namespace in _BOOKKEEPING else custom_ops.run
    if op.is_view:
        return _view_or_copy if op.has_kernel_for_dispatch_key(_COMPOSITE) else _run_unchanged
    written = [a for a in schema.arguments if a.alias_info is not None and a.alias_info.is_write]
    if not written:
        are_tensors = ['Tensor' in str(result.type) for result in schema.returns]
        if not any(are_tensors):
            return _run_unchanged
        return HollowMode.functional if all(are_tensors) else _run_and_record
    if op.overloadpacket.__name__.startswith('_foreach_'):
        return _update_each
    reshapes = torch.Tag.inplace_view in op.tags
    if not reshapes and len(written) == 1 and written[0].name == 'self':
        return HollowMode.in_place
    return _run_and_record


def _maybe_in_place(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Any:
    result = mode.functional(op, args, kwargs)
    first, *_ = args
    if isinstance(first, Tensor) and first.is_meta and mode.updates.overwrites(op, first, result):
        mode.ledger.overwrite(first, result)
    return result


def _run_unchanged(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Any:
    return op(*args, **kwargs)


def _view_or_copy(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Any:
    """`reshape` and its like arrive whole where autograd is bypassed, as inside a custom op."""
    return custom_ops.run_body(mode, op, _COMPOSITE, args, kwargs)


def _update_each(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> None:
    targets, *_ = args
    if targets[0].is_meta:
        lists = sum(isinstance(item, (list, tuple)) for item in args)
        mode.kernels.add(KernelWork(launches=1, streamed=moved_bytes(targets) * (lists + 1)))
    else:
        op(*args, **kwargs)


def _run_and_record(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Any:
    """For `out=` variants and in-place reshapes, either of which may grow a storage."""
    result = op(*args, **kwargs)
    for output in result if isinstance(result, (tuple, list)) else (result,):
        if isinstance(output, Tensor) and output.is_meta:
            entry = mode.ledger.record(output, op.overloadpacket.__name__, mode.noise())
            if torch.Tag.inplace_view not in op.tags or op.overloadpacket is aten.resize_:
                entry.value = mode.noise(False, 0, 0)
                mode.kernels.add(KernelWork(launches=1, streamed=3 * moved_bytes([output])))
    return result
