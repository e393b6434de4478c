"""A Triton kernel cannot allocate: it only writes into the tensors that it is given."""

from __future__ import annotations

import types
from typing import Any, Callable

from mmfit.worker.hollow.kernels.table import KERNELS, timed


class _Kernel:
    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return timed(lambda *_, **__: None)


@KERNELS.register('triton.jit')
def _jit(function: Any = None, **options: Any) -> Any:
    return _jit if function is None else _Kernel()


@KERNELS.register('triton.autotune', 'triton.heuristics')
def _tuned(*_: Any, **__: Any) -> Callable[[_Kernel], _Kernel]:
    return lambda kernel: kernel


@KERNELS.register('triton.Config')
def _config(kwargs: dict[str, Any], num_warps: int = 4, *_: Any, **options: Any) -> Any:
    return types.SimpleNamespace(kwargs=kwargs, num_warps=num_warps, **options)


KERNELS.register('triton.cdiv')(lambda size, block: -(-size // block))
KERNELS.register('triton.next_power_of_2')(lambda size: 1 << max(size - 1, 0).bit_length())
