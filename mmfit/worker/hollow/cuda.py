"""Makes model code believe that it has a GPU, and sends what it puts there to `meta`."""

from __future__ import annotations

import sys
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, ContextManager, Iterator, Union
from unittest import mock

import numpy as np
import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mmfit.worker.hollow import host_arrays, old_torch  # noqa: F401 (they add to FUNCTIONS)
from mmfit.worker.hollow.card_queries import ANSWERS, PROFILING, ignore
from mmfit.worker.hollow.cuda_types import (
    LEGACY_TYPES,
    Generator,
    dtype_on_card,
    meant_for_card,
    names_card,
)
from mmfit.worker.hollow.early_cuda import is_users_frame
from mmfit.worker.hollow.mode import META, HollowMode
from mmfit.worker.hollow.rules import FUNCTIONS

_CARD = torch.device('cuda', 0)


@contextmanager
def pretend_cuda() -> Iterator[None]:
    replacements: dict[str, Any] = {
        **ANSWERS,
        'current_device': lambda: META,
        'is_current_stream_capturing': lambda: False,
        'get_rng_state': lambda *_: torch.get_rng_state(),
        'set_rng_state': ignore,
        **LEGACY_TYPES,
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **replacements))
        stack.enter_context(mock.patch.multiple(torch.cuda.nvtx, **PROFILING))
        stack.enter_context(mock.patch.object(torch, 'Generator', Generator))
        stack.enter_context(mock.patch.object(Tensor, 'record_stream', ignore))
        # Checkpointing restores the autocast state of the device type that it infers.
        stack.enter_context(
            mock.patch.object(torch.utils.checkpoint, '_infer_device_type', lambda *_: 'cuda')
        )
        for name in vars(torch.optim.Optimizer):
            if name.endswith('graph_capture_health_check'):  # asks the driver for its stream
                stack.enter_context(mock.patch.object(torch.optim.Optimizer, name, ignore))
        for name, module in list(sys.modules.items()):
            if name.startswith('mmcv.ops.') and 'IS_CUDA_AVAILABLE' in vars(module):
                stack.enter_context(mock.patch.object(module, 'IS_CUDA_AVAILABLE', True))
        # Each kind of checkpoint calls one of these. `Tensor.backward` is caught before it would.
        stack.enter_context(_counted(torch.autograd, 'backward'))
        stack.enter_context(_counted(torch.utils.checkpoint._checkpoint_hook, '__init__'))
        stack.enter_context(_indexable_instances())
        stack.enter_context(_casting_custom_inputs())
        stack.enter_context(_Redirect())
        yield


def _counted(owner: object, name: str) -> ContextManager[object]:
    original = getattr(owner, name)

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        HollowMode.current.checkpointed_calls += 1
        return original(*args, **kwargs)

    return mock.patch.object(owner, name, checkpointed)


def _indexable_instances() -> ContextManager[object]:
    """mmengine's `InstanceData` checks its index against CUDA types that it noted at import."""
    module: Any = sys.modules.get('mmengine.structures.instance_data')
    if module is None:
        return nullcontext()
    masks = Union[torch.BoolTensor, torch.cuda.BoolTensor]  # type: ignore[name-defined]
    return mock.patch.multiple(
        module, BoolTypeTensor=masks, IndexType=Union[module.IndexType, Tensor]
    )


def _casting_custom_inputs() -> ContextManager[object]:
    """`custom_fwd(cast_inputs=...)` casts only the tensors of the device type that it names."""
    cast = getattr(torch.amp.autocast_mode, '_cast', None)
    if cast is None:  # before torch 2.4 it asks `is_cuda`
        return nullcontext()
    return mock.patch.object(
        torch.amp.autocast_mode, '_cast', lambda value, _, dtype: cast(value, 'meta', dtype)
    )


def _redirected(device: Any) -> Any:
    return META if names_card(device) else device


class _Redirect(TorchFunctionMode):
    """Catches what torch decides before dispatch: device names, and data that `meta` would drop."""

    def __init__(self) -> None:
        super().__init__()
        self._moved: dict[int, tuple[Tensor, Tensor]] = {}

    def _placed(self, item: Any) -> Any:
        if type(item) in (list, tuple):
            return type(item)(map(self._placed, item))
        if not (isinstance(item, Tensor) and item in meant_for_card):
            return item
        if id(item) not in self._moved:
            self._moved[id(item)] = item, item.to(META)
        return self._moved[id(item)][1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not kwargs:
            kwargs = {}
        elif 'device' in kwargs:
            kwargs = {**kwargs, 'device': _redirected(kwargs['device'])}
        if meant_for_card:
            args = self._placed(args)
            kwargs = {name: self._placed(item) for name, item in kwargs.items()}
        handler = FUNCTIONS.get(func)
        if handler is not None:
            return handler(func, *args, **kwargs)
        if func is Tensor.backward or func is torch.autograd.backward:
            return self._backward(*args, **kwargs)
        return func(*args, **kwargs)

    def _backward(self, roots: Any, grad_tensors: Any = None, **options: Any) -> None:
        """Call the engine directly, so that this mode stays on while checkpoints recompute."""
        given = options.get('gradient') if grad_tensors is None else grad_tensors
        roots = (roots,) if isinstance(roots, Tensor) else tuple(roots)
        given = (given,) * len(roots) if given is None or isinstance(given, Tensor) else given
        seeds = tuple(torch.ones_like(r) if g is None else g for r, g in zip(roots, given))
        with self, HollowMode.current.updates.watching(roots):
            torch.autograd.Variable._execution_engine.run_backward(
                roots, seeds, bool(options.get('retain_graph')), False, (), True, True
            )


@FUNCTIONS.register(Tensor.to)
def _to(func: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if args and isinstance(args[0], (str, int, torch.device)):
        args = (_redirected(args[0]), *args[1:])
    return func(tensor, *args, **kwargs)


def _plain(data: Any) -> Any:
    if isinstance(data, Tensor):
        return data.detach().cpu() if data.is_meta else data
    return [_plain(item) for item in data] if isinstance(data, (list, tuple)) else data


def _is_dense(array: np.ndarray) -> bool:
    return array.transpose(np.argsort(array.strides)[::-1]).flags.c_contiguous


@FUNCTIONS.register(torch.tensor, torch.as_tensor)
def _from_data(func: Any, data: Any, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    device = _redirected(device)
    if isinstance(data, Tensor):
        return func(data, dtype=dtype, device=device, **options)
    if device is None or torch.device(device) != META:
        return func(_plain(data), dtype=dtype, device=device, **options)
    if isinstance(data, np.ndarray) and data.ndim and _is_dense(data):
        contents = torch.from_numpy(data)  # instance masks can be hundreds of megabytes
    else:
        contents = torch.tensor(_plain(data), dtype=dtype)
    return contents.to(META, dtype).requires_grad_(options.get('requires_grad', False))


@FUNCTIONS.register(Tensor.new_tensor)
def _new_tensor(func: Any, like: Tensor, data: Any, **options: Any) -> Tensor:
    options['dtype'] = options.get('dtype') or like.dtype
    options['device'] = options.get('device') or like.device
    return _from_data(torch.tensor, data, **options)


@FUNCTIONS.register(Tensor.new)
def _new(func: Any, like: Tensor, *args: Any, **options: Any) -> Tensor:
    if args and isinstance(args[0], (list, tuple)) and not isinstance(args[0], torch.Size):
        return _new_tensor(func, like, args[0], **options)
    return func(like, *args, **options)


@FUNCTIONS.register(Tensor.type)
def _type(func: Any, tensor: Tensor, dtype: Any = None, **options: Any) -> Any:
    if dtype is None:
        return func(tensor).replace('meta', 'cuda')
    on_card = dtype_on_card(dtype)
    return tensor.to(META, on_card) if on_card else func(tensor, dtype, **options)


def _index_as_tensor(index: Any) -> Any:
    if isinstance(index, np.ndarray) and index.ndim:
        return torch.from_numpy(np.ascontiguousarray(index))
    if isinstance(index, (list, range)) and all(np.isscalar(item) for item in index):
        return torch.tensor(index, dtype=None if len(index) else torch.long)
    return index


@FUNCTIONS.register(Tensor.__getitem__, Tensor.__setitem__)
def _subscript(func: Any, tensor: Tensor, index: Any, *assigned: Any) -> Any:
    if type(index) is tuple:
        return func(tensor, tuple(map(_index_as_tensor, index)), *assigned)
    return func(tensor, _index_as_tensor(index), *assigned)


@FUNCTIONS.register(torch.sparse_coo_tensor)
def _sparse(func: Any, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(item, Tensor) and item.is_meta for item in args):
        raise NotImplementedError('a sparse tensor is as large as trained weights make it')
    return func(*args, **kwargs)


@FUNCTIONS.register(Tensor.device.__get__)  # type: ignore[attr-defined]
def _device(func: Any, tensor: Tensor) -> torch.device:
    """The user's code must not take its CPU route. All else needs the truth."""
    device = func(tensor)
    caller = sys._getframe(2)
    looks = 'type' in caller.f_code.co_names or 'cuda' in caller.f_code.co_consts
    return _CARD if looks and device == META and is_users_frame(caller) else device


@FUNCTIONS.register(Tensor.get_device)
def _device_index(func: Any, tensor: Tensor) -> int:
    return 0 if tensor.is_meta and is_users_frame(sys._getframe(2)) else func(tensor)


FUNCTIONS.register(Tensor.pin_memory)(lambda func, tensor, *_, **__: tensor)
FUNCTIONS.register(Tensor.cuda)(lambda func, tensor, *_, **__: tensor.to(META))
FUNCTIONS.register(Tensor.is_cuda.__get__)(lambda func, tensor: tensor.is_meta)  # type: ignore[attr-defined]
FUNCTIONS.register(Tensor.tolist)(lambda func, tensor: func(_plain(tensor)))
