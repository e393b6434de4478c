"""What older versions of torch keep for backward, where it differs from the worker's torch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.rules import FUNCTIONS


def _is_before(major: int, minor: int) -> bool:
    return HollowMode.current.platform.torch < (major, minor)


def _keep_for_backward(output: Tensor, kept: Tensor) -> Tensor:
    if output.grad_fn is not None:
        holder = [kept.detach()]
        output.grad_fn.register_hook(lambda *_: holder.clear())
    return output


def softmax(kernel: Any, logits: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """Before torch 1.11 backward was handed the input, only to read its type."""
    output = kernel(logits, dim, half_to_float)
    return _keep_for_backward(output, logits) if _is_before(1, 11) else output


class _ReluKeepingInput(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, activation: Tensor) -> Tensor:
        ctx.kept = [activation.detach()]  # not saved: newer models overwrite it afterwards
        return activation.clamp(min=0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        passed = torch.empty_like(gradient)
        ctx.kept.clear()
        return passed


@FUNCTIONS.register(functional.relu, torch.relu, Tensor.relu)
def _relu(func: Any, activation: Tensor, **options: Any) -> Tensor:
    """Before torch 1.10 an out-of-place ReLU kept its input, not its output."""
    if activation.is_meta and _is_before(1, 10) and not options.get('inplace'):
        return _ReluKeepingInput.apply(activation)
    return func(activation, **options)


@FUNCTIONS.register(functional.relu6, functional.hardtanh)
def _clipped_relu(func: Any, activation: Tensor, *limits: float, **options: Any) -> Tensor:
    """Before torch 1.11 an in-place ReLU6 kept its output, and not a copy of its input."""
    if activation.is_meta and _is_before(1, 11) and options.get('inplace'):
        return torch.relu_(activation)
    return func(activation, *limits, **options)


@FUNCTIONS.register(functional.group_norm)
def _group_norm(func: Any, activation: Tensor, *args: Any, **options: Any) -> Tensor:
    """Before torch 1.7 it was a batch norm and then a scale, which kept the normalised tensor."""
    output = func(activation, *args, **options)
    if output.is_meta and output.requires_grad and _is_before(1, 7):
        return _keep_for_backward(output, torch.empty_like(output))
    return output
