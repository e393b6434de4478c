"""Deformable DETR's attention, DCNv3 and DCNv4. None of them unfolds its input."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from mmfit.worker.hollow.kernels.table import KERNELS, note_unsupported, timed


@KERNELS.register('MultiScaleDeformableAttention.ms_deform_attn_forward')
@timed
def _attention(value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, *_: Any) -> Tensor:
    note_unsupported('deformable attention', value, torch.float16, torch.bfloat16)
    batch, _keys, heads, channels = value.shape
    return value.new_empty(batch, locations.shape[1], heads * channels)


@KERNELS.register('MultiScaleDeformableAttention.ms_deform_attn_backward')
@timed
def _attention_backward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, *_: Any
) -> list[Tensor]:
    return [torch.empty_like(operand) for operand in (value, locations, weights)]


@KERNELS.register('DCNv4.dcnv4_forward')
@timed
def _convolution(image: Tensor, offset: Tensor, *_: Any) -> Tensor:
    """Channels come last, and there is one offset for each pixel of the output."""
    return image.new_empty(*offset.shape[:3], image.shape[3])


@KERNELS.register('DCNv3.dcnv3_forward')
def _dcnv3(image: Tensor, offset: Tensor, *_: Any) -> Tensor:
    note_unsupported('DCNv3', image, torch.bfloat16)
    return _convolution(image, offset)


@timed
def _gradients(image: Tensor, *others: Tensor) -> list[Tensor]:
    """Halves are summed as floats, and all the sums live until the last is converted."""
    summed_as = torch.float32 if image.dtype == torch.float16 else image.dtype
    sums = [torch.empty_like(operand, dtype=summed_as) for operand in (image, *others)]
    return [gradient.to(image.dtype) for gradient in sums]


@KERNELS.register('DCNv3.dcnv3_backward')
def _dcnv3_backward(image: Tensor, offset: Tensor, mask: Tensor, *_: Any) -> list[Tensor]:
    return _gradients(image, offset, mask)


@KERNELS.register('DCNv4.dcnv4_backward')
def _dcnv4_backward(image: Tensor, offset_and_mask: Tensor, *_: Any) -> list[Tensor]:
    return _gradients(image, offset_and_mask)


@KERNELS.register('DCNv4.DCNv4Function')
class _DCNv4Function(torch.autograd.Function):
    """For code that calls it where the package's own Python is missing too."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, offset_and_mask: Tensor, *_: Any) -> Tensor:
        ctx.save_for_backward(image, offset_and_mask)
        return _convolution(image, offset_and_mask)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        gradient = gradient.contiguous()
        return (*_gradients(*ctx.saved_tensors), *[None] * (len(ctx.needs_input_grad) - 2))
