"""A GPU for the user's code while it is imported and built, before there is a hollow device.

What it puts there stays on the CPU, and is marked. A step moves each marked tensor on first use.
"""

from __future__ import annotations

import sys
from contextlib import contextmanager
from types import FrameType
from typing import Any, Callable, Iterator
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mmfit.worker.hollow.card_queries import ANSWERS
from mmfit.worker.hollow.cuda_types import (
    LEGACY_TYPES,
    Generator,
    dtype_on_card,
    meant_for_card,
    names_card,
)
from mmfit.worker.missing.imports import is_users

_FRAMEWORKS = ('mmcv', 'mmengine')  # even as a checkout, they would go on to look for CUDA itself


def is_users_frame(frame: FrameType) -> bool:
    package = str(frame.f_globals.get('__name__')).partition('.')[0]
    return is_users(frame.f_code.co_filename) and package not in _FRAMEWORKS


@contextmanager
def early_cuda() -> Iterator[None]:
    answers = {**ANSWERS, 'current_device': lambda: 0}
    # Libraries that are imported meanwhile derive from the classes, so those have to stay classes.
    replacements = {
        name: _for_users(answer, getattr(torch.cuda, name)) for name, answer in answers.items()
    }
    cuda = mock.patch.multiple(torch.cuda, **replacements, **LEGACY_TYPES)
    with cuda, mock.patch.object(torch, 'Generator', Generator), _StayOnCpu():
        yield


def _for_users(answer: Callable[..., Any], real: Any) -> Any:
    if isinstance(real, type):

        def new(cls: Any, *args: Any, **kwargs: Any) -> Any:
            if is_users_frame(sys._getframe(1)):
                return answer()
            return real(*args, **kwargs) if cls.__base__ is real else object.__new__(cls)

        return type(real)(real.__name__, (real,), {'__new__': new})  # type: ignore[misc]

    def ask(*args: Any, **kwargs: Any) -> Any:
        return (answer if is_users_frame(sys._getframe(1)) else real)(*args, **kwargs)

    ask.__dict__.update(vars(real))
    return ask


class _StayOnCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        moves = names_card(kwargs.get('device'))
        if func is torch.device or func is torch._C._nn._parse_to:
            return func(*args, **kwargs)
        if func is Tensor.cuda:
            func, args, kwargs, moves = Tensor.to, (args[0], 'cpu'), {}, True
        elif func is Tensor.type and args[1:] and dtype_on_card(args[1]):
            func, args, kwargs, moves = Tensor.to, (args[0], dtype_on_card(args[1])), {}, True
        elif moves:
            kwargs = {**kwargs, 'device': 'cpu'}
        elif func is Tensor.to and args[1:] and not isinstance(args[1], Tensor):
            moves = names_card(args[1])
            args = (args[0], 'cpu', *args[2:]) if moves else args
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and not isinstance(result, torch.nn.Parameter):
            if moves and args and result is args[0]:
                result = result.view_as(result)  # the original stays on the CPU
            if moves or (func is not Tensor.cpu and meant_for_card and _any_marked(args)):
                meant_for_card[result] = True
        return result


def _any_marked(items: Any) -> bool:
    if isinstance(items, (list, tuple)):
        return any(map(_any_marked, items))
    return isinstance(items, Tensor) and items in meant_for_card
