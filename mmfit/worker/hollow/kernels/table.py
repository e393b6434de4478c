"""The table of rules. A key is a package and a name in it, without the submodules between."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
from torch import Tensor

from mmfit.worker.hollow.custom_ops import tensors_in
from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.rules import Rules

KERNELS = Rules()


def timed(rule: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(rule)
    def run(*args: Any, **kwargs: Any) -> Any:
        result = rule(*args, **kwargs)
        HollowMode.current.note_kernel(tensors_in([args, kwargs, result]))
        return result

    return run


def note_unsupported(kernel: str, tensor: Tensor, *dtypes: torch.dtype) -> None:
    if tensor.is_meta and tensor.dtype in dtypes:
        HollowMode.current.note_hazard(f'{kernel} has no {tensor.dtype} kernel')
