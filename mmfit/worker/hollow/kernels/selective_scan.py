"""Mamba's selective scan, and VMamba's two variants of it.

The names are the kernels' own: `u` and `delta` are (batch, channels, length), `A` is (channels,
states), and `B` and `C` may vary along the sequence. Only the state after each chunk is stored.
"""

from __future__ import annotations

import math
from typing import Any, Optional

import torch
from torch import Tensor

from mmfit.worker.hollow.kernels.table import KERNELS, timed

_CHUNK = 2048
MaybeTensor = Optional[Tensor]


def _chunk_states(u: Tensor, A: Tensor) -> Tensor:
    batch, channels, length = u.shape
    return A.new_empty(batch, channels, math.ceil(length / _CHUNK), 2 * A.shape[1])


@KERNELS.register('selective_scan_cuda.fwd')
@timed
def _mamba(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Any, z: MaybeTensor, *_: Any
) -> list[Tensor]:
    gated = [] if z is None else [torch.empty_like(z)]
    return [torch.empty_like(delta), _chunk_states(u, A), *gated]


@KERNELS.register('selective_scan_cuda_core.fwd')
@timed
def _core(u: Tensor, delta: Tensor, A: Tensor, *_: Any) -> list[Tensor]:
    return [torch.empty_like(delta), _chunk_states(u, A)]


@KERNELS.register('selective_scan_cuda_oflex.fwd')
@timed
def _oflex(u: Tensor, delta: Tensor, A: Tensor, *others: Any) -> list[Tensor]:
    *_, gives_floats = others
    output = u.new_empty(u.shape, dtype=torch.float32 if gives_floats else u.dtype)
    return [output, _chunk_states(u, A)]


@KERNELS.register('selective_scan_cuda_core.bwd')
@timed
def _gradients(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Any, delta_bias: Any, *_: Any
) -> list[MaybeTensor]:
    direct = [torch.empty_like(operand) for operand in (u, delta, A)]
    sums = [torch.empty_like(operand, dtype=A.dtype) for operand in (B, C)]
    optional = [
        None if operand is None else torch.empty_like(operand) for operand in (D, delta_bias)
    ]
    return [*direct, sums[0].to(B.dtype), sums[1].to(C.dtype), *optional]


@KERNELS.register('selective_scan_cuda_oflex.bwd')
def _oflex_backward(u: Tensor, delta: Tensor, *others: Any) -> list[MaybeTensor]:
    """Channels may share a `delta`. Its gradient is then made for each, and summed."""
    du, ddelta, *rest = _gradients(u, u, *others)
    if delta.shape != u.shape:
        ddelta = ddelta.unflatten(1, (delta.shape[1], -1)).sum(2)
    return [du, ddelta, *rest]


@KERNELS.register('selective_scan_cuda.bwd')
def _mamba_backward(*arguments: Any) -> list[MaybeTensor]:
    *operands, z, delta_bias, _dout, _states, out, dz, _softplus, recomputes_output = arguments
    gated = []
    if z is not None:
        gated = [torch.empty_like(z) if dz is None else dz]
        gated += [torch.empty_like(out)] if recomputes_output else []
    return [*_gradients(*operands, delta_bias), *gated]


@KERNELS.register('mamba_ssm.selective_scan_fn')
def _selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: MaybeTensor = None,
    z: MaybeTensor = None,
    delta_bias: MaybeTensor = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    """For code that calls it where the package's own Python is missing too."""
    output, states = _Scan.apply(u, delta, A, B, C, D, z, delta_bias)
    return (output, states[:, :, -1, 1::2]) if return_last_state else output


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: MaybeTensor) -> tuple[Tensor, Tensor]:
        operands = [it if it is None or it.stride(-1) == 1 else it.contiguous() for it in given]
        output, states, *gated = _mamba(*operands)
        ctx.save_for_backward(*operands, states, output if gated else None)
        ctx.mark_non_differentiable(states)
        return gated[0] if gated else output, states

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Any) -> Any:
        *operands, states, output = ctx.saved_tensors
        gradient = gradient if gradient.stride(-1) == 1 else gradient.contiguous()
        found = _mamba_backward(*operands, gradient, states, output, None, False, False)
        du, ddelta, da, db, dc, dd, ddelta_bias, *dz = found
        return du, ddelta, da, db, dc, dd, dz[0] if dz else None, ddelta_bias
