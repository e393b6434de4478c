"""Composite ops that take another route on CUDA than on `meta`, and allocate differently."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from mmfit.worker.hollow import old_torch
from mmfit.worker.hollow.kernel_log import product_work
from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.op_effects import Platform


@functools.lru_cache(maxsize=None)
def register_fused_kernels() -> torch.library.Library:
    library = torch.library.Library('aten', 'IMPL', 'AutogradMeta')
    library.impl('dropout', _dropout)
    library.impl('linear', _linear)
    library.impl('one_hot', _one_hot)
    library.impl('scaled_dot_product_attention', _attention)
    library.impl('softmax.int', functools.partial(_softmax, torch.ops.aten._softmax))
    library.impl('log_softmax.int', functools.partial(_softmax, torch.ops.aten._log_softmax))
    return library


def _softmax(kernel: Any, logits: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    if logits.dtype == torch.float16 and dtype == torch.float32:  # read halves, write floats
        return old_torch.softmax(kernel, logits, dim, True)
    return old_torch.softmax(kernel, logits.to(dtype or logits.dtype), dim, False)


def _linear(features: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Where the bias cannot join the product, a card adds it in place."""
    if bias is None or features.dim() <= 2 or features.is_contiguous():
        return torch.ops.aten.linear.default.decompose(features, weight, bias)
    return torch.matmul(features, weight.t()).add_(bias)


def _one_hot(labels: Tensor, num_classes: int = -1) -> Tensor:
    classes = int(labels.max()) + 1 if num_classes == -1 else num_classes
    return labels.new_zeros(*labels.shape, classes).scatter_(-1, labels.unsqueeze(-1), 1)


def _dropout(activation: Tensor, probability: float, train: bool) -> Tensor:
    if not train or probability == 0 or activation.numel() == 0:
        return activation
    return torch.native_dropout(activation, probability, train)[0]


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    platform = HollowMode.current.platform
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill_(~mask, -math.inf)
    if _has_fused_kernel(platform, query, mask, dropout):
        return _FusedAttention.apply(query, key, value, mask)
    weights = query @ key.transpose(-2, -1) / math.sqrt(query.shape[-1])
    if mask is not None:
        weights += mask
    # Before torch 2.0 the frameworks run attention op by op, so autocast widens the softmax.
    widened = platform.torch < (2, 0) and weights.dtype == torch.float16
    weights = weights.softmax(-1, torch.float32 if widened else None)
    return _dropout(weights, dropout, True).to(value.dtype) @ value


def _has_fused_kernel(
    platform: Platform, query: Tensor, mask: Tensor | None, dropout: float
) -> bool:
    if platform.torch < (2, 0) or query.dim() != 4 or query.stride(-1) != 1:
        return False
    if query.shape[-1] % (16 // query.element_size()):
        return False
    if platform.torch >= (2, 1):
        return True
    has_flash = query.element_size() == 2 and platform.is_at_least((7, 5))
    return mask is None and (dropout == 0 or has_flash)


class _FusedAttention(torch.autograd.Function):
    """Flash or memory-efficient attention: the weights are never stored."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        batch, heads, tokens, _ = query.shape
        output = query.new_empty(batch, tokens, heads, value.shape[-1]).transpose(1, 2)
        log_sum_exp = query.new_empty(batch, heads, tokens, dtype=torch.float32)
        ctx.save_for_backward(query, key, value, mask, output, log_sum_exp)
        add_attention_time(query, key, products=2)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        query, key, value, mask, _, _ = ctx.saved_tensors
        gradients = [torch.empty_like(operand) for operand in (query, key, value)]
        mask_gradient = None
        if ctx.needs_input_grad[-1]:
            mask_gradient = query.new_empty(*query.shape[:3], key.shape[2]).sum_to_size(mask.shape)
        HollowMode.current.ledger.scratch([query.numel() * 4], 'attention')  # float accumulator
        add_attention_time(query, key, products=5)
        return (*gradients, mask_gradient)


def add_attention_time(query: Tensor, key: Tensor, products: int) -> None:
    operations = 2 * products * query.numel() * key.shape[2]
    HollowMode.current.kernels.add(product_work(operations, (query, query, key, key)))
