"""xformers' and flash-attn's attention, on (batch, tokens, heads, channels).

Both keep their inputs, their output and one float for each query, and never the weights.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import torch
from torch import Tensor

from mmfit.core.errors import ModelError
from mmfit.worker.hollow.fused import add_attention_time
from mmfit.worker.hollow.kernels.table import KERNELS
from mmfit.worker.hollow.mode import HollowMode

_QUERY_BLOCK, _CHANNEL_BLOCK = 128, 32


def _padded(size: int, block: int) -> int:
    return math.ceil(size / block) * block


def _attend(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    batch, tokens, heads, _ = query.shape
    add_attention_time(query.transpose(1, 2), key.transpose(1, 2), products=2)
    output = query.new_empty(batch, tokens, heads, value.shape[-1])
    return output, query.new_empty(batch, heads, tokens, dtype=torch.float32)


def _attend_backward(query: Tensor, key: Tensor) -> None:
    """The queries' gradient is summed as floats, beside one more float for each query."""
    batch, tokens, heads, channels = query.shape
    rows = batch * _padded(tokens, _QUERY_BLOCK) * heads
    sizes = [rows * 4, rows * _padded(channels, _CHANNEL_BLOCK) * 4]
    if key.shape[2] != heads:  # heads that share keys get their own gradients first
        sizes += [batch * key.shape[1] * heads * channels * key.element_size()] * 2
    HollowMode.current.ledger.scratch(sizes, 'attention')
    add_attention_time(query.transpose(1, 2), key.transpose(1, 2), products=5)


def _share_storage(*tensors: Tensor) -> bool:
    return len({(tensor.untyped_storage()._cdata, tensor.shape) for tensor in tensors}) == 1


class _MemoryEfficient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        output, log_sum_exp = _attend(query, key, value)
        ctx.save_for_backward(query, key, value, bias, output, log_sum_exp)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        query, key, value, bias, _, _ = ctx.saved_tensors
        if _share_storage(query, key, value):  # so do the gradients, and `unbind` copies nothing
            gradients = query.new_empty(*query.shape[:2], 3, *query.shape[2:]).unbind(2)
        else:
            gradients = [operand.new_empty(operand.shape) for operand in (query, key, value)]
        bias_gradient = bias.new_empty(bias.shape) if ctx.needs_input_grad[-1] else None
        _attend_backward(query, key)
        return (*gradients, bias_gradient)


@KERNELS.register('xformers.memory_efficient_attention')
def _memory_efficient_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_bias: Any = None, *_: Any, **__: Any
) -> Tensor:
    if not query.dtype == key.dtype == value.dtype:
        HollowMode.current.note_hazard('xformers attention on floats of different types')
    operands = [
        it.unsqueeze(2) if it.dim() == 3 else it.flatten(2, -2) for it in (query, key, value)
    ]
    bias = attn_bias if isinstance(attn_bias, Tensor) else None
    return _MemoryEfficient.apply(*operands, bias).reshape(*query.shape[:-1], value.shape[-1])


@KERNELS.register('xformers.LowerTriangularMask')
class _CausalMask:
    """It holds no tensor."""


@KERNELS.register('xformers.unbind')
def _unbind(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    return _Unbind.apply(x, dim)


class _Unbind(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, packed: Tensor, dim: int) -> tuple[Tensor, ...]:
        ctx.dim = dim % packed.dim()
        return packed.unbind(dim)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        first = gradients[0]
        step = gradients[1].storage_offset() - first.storage_offset() if gradients[1:] else 0
        if step <= 0 or not _share_storage(*gradients):
            return torch.stack(gradients, ctx.dim), None
        shape, strides = list(first.shape), list(first.stride())
        shape.insert(ctx.dim, len(gradients))
        strides.insert(ctx.dim, int(step))
        return first.as_strided(shape, strides), None


def _unpacked(operands: tuple[Tensor, ...]) -> list[Tensor]:
    return [part for each in operands for part in (each.unbind(2) if each.dim() == 5 else [each])]


class _Flash(torch.autograd.Function):
    """Packed operands have one more axis, and get packed gradients."""

    @staticmethod
    def forward(ctx: Any, *operands: Tensor) -> Tensor:
        output, log_sum_exp = _attend(*_unpacked(operands))
        ctx.save_for_backward(*operands, output, log_sum_exp)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        operands = ctx.saved_tensors[:-2]
        gradients = tuple(operand.new_empty(operand.shape) for operand in operands)
        query, key, _ = _unpacked(operands)
        _attend_backward(query, key)
        return gradients


def _flash(names: tuple[str, ...], *args: Any, **kwargs: Any) -> Tensor:
    operands = [*args[: len(names)], *(kwargs[name] for name in names[len(args) :])]
    if operands[0].element_size() != 2 or kwargs.get('return_attn_probs'):
        raise ModelError(
            f'flash-attn was given {operands[0].dtype} or asked for its weights, but it takes only '
            'half precision, and mmfit has no rule for the weights.',
            'Turn on mixed precision in the config, and leave return_attn_probs off.',
        )
    mode = HollowMode.current
    if not mode.platform.is_at_least((8, 0)):
        mode.note_unfollowed('The model calls flash-attn, whose version 2 needs an Ampere card.')
    return _Flash.apply(*operands)


def _flash_varlen(names: tuple[str, ...], *args: Any, **kwargs: Any) -> Tensor:
    """The sequences lie end to end, with no batch axis."""
    operands = [*args[: len(names)], *(kwargs.pop(name) for name in names[len(args) :])]
    return _flash(names, *(operand.unsqueeze(0) for operand in operands), **kwargs).squeeze(0)


def _register_flash() -> None:
    packings = {'': ('q', 'k', 'v'), '_kvpacked': ('q', 'kv'), '_qkvpacked': ('qkv',)}
    kinds: dict[str, Callable[..., Tensor]] = {
        '': _flash,
        '_varlen': _flash_varlen,
        '_unpadded': _flash_varlen,  # its name in version 1
    }
    for kind, rule in kinds.items():
        for packing, names in packings.items():
            name = f'flash_attn.flash_attn{kind}{packing}_func'
            KERNELS.register(name)(functools.partial(rule, names))


_register_flash()
