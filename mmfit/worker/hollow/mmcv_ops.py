"""What mmcv's CUDA kernels allocate. Their Python wrappers allocate most outputs themselves."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from mmfit.core.kernel_work import KernelWork
from mmfit.worker.hollow import rotated_ops
from mmfit.worker.hollow.custom_ops import tensors_in
from mmfit.worker.hollow.kernel_log import product_work
from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.rules import Rules
from mmfit.worker.hollow.scratch import size_of

_KERNELS = Rules(rotated_ops.KERNELS)

# These only write into tensors that their wrappers pass in.
_WRITE_IN_PLACE = """
    roi_align roi_pool deform_roi_pool roi_align_rotated prroi_pool sigmoid_focal_loss
    softmax_focal_loss carafe carafe_naive psamask masked_im2col masked_col2im border_align
    correlation tin_shift active_rotated_filter assign_score_withk bezier_align gather_points
    group_points riroi_align_rotated rotated_feature_align three_interpolate
"""
_ALLOCATE_NOTHING = {
    f'{op}_{direction}' for op in _WRITE_IN_PLACE.split() for direction in ('forward', 'backward')
} | {
    'bbox_overlaps',
    *('sync_bn_forward_mean', 'sync_bn_forward_var', 'sync_bn_forward_output'),
    *('sync_bn_backward_param', 'sync_bn_backward_data'),
}


def run_kernel(name: str, *args: Any, **kwargs: Any) -> Any:
    if hasattr(HollowMode, 'current'):
        HollowMode.current.note_kernel(tensors_in([args, kwargs]))
    if name in _KERNELS:
        return _KERNELS[name](*args, **kwargs)
    if name not in _ALLOCATE_NOTHING:
        effect = 'what its kernel allocates inside is not counted'
        HollowMode.current.note_unfollowed(f'mmcv op {name} has no memory rule: {effect}.')
    return None


def _hold(op: str, *sizes: int) -> None:
    HollowMode.current.ledger.scratch(sizes, op)


@_KERNELS.register('nms')
def _nms(boxes: Tensor, scores: Tensor, *_: Any, **__: Any) -> Tensor:
    """Nothing is suppressed, which is the worst case for all that follows."""
    if boxes.is_meta:
        _hold('nms', len(boxes) * math.ceil(len(boxes) / 64) * 8)  # one bit per pair of boxes
    return scores.argsort(descending=True)


@_KERNELS.register('softnms')
def _soft_nms(boxes: Tensor, scores: Tensor, kept: Tensor, *_: Any, **__: Any) -> Tensor:
    order = scores.argsort(descending=True)
    kept.copy_(torch.cat([boxes, scores[:, None]], dim=1)[order])
    return order


@_KERNELS.register('nms_match')
def _nms_match(detections: Tensor, *_: Any, **__: Any) -> list[list[int]]:
    return [[index] for index in detections[:, 4].argsort(descending=True).tolist()]


@_KERNELS.register('ms_deform_attn_forward')
def _deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, *_: Any, **__: Any
) -> Tensor:
    mode = HollowMode.current
    if value.dtype == torch.bfloat16 or (
        value.dtype == torch.float16 and mode.platform.generation == 'mmcv1'
    ):
        mode.note_hazard(f'deformable attention has no {value.dtype} kernel')
    batch, _, heads, channels = value.shape  # type: ignore[assignment]
    _sample_values(value, shapes, starts, locations)
    return value.new_empty(batch, locations.shape[1], heads * channels)


@_KERNELS.register('ms_deform_attn_backward')
def _sample_values(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, *_: Any, **__: Any
) -> None:
    """Each point reads a head's channels. Its four neighbours mostly come from the cache."""
    gathered = locations[..., 0].numel() * value.shape[-1] * value.element_size()
    HollowMode.current.kernels.add(KernelWork(gathered=gathered))


def _columns(image: Tensor, offset: Tensor, taps: int, images: int) -> int:
    """The unfolded input of a deformable convolution."""
    return images * image.shape[1] * taps * math.prod(offset.shape[2:]) * image.element_size()


def _unfold_and_multiply(image: Tensor, offset: Tensor, taps: int, channels: int) -> None:
    columns, kernels = _columns(image, offset, taps, len(image)), HollowMode.current.kernels
    kernels.add(KernelWork(gathered=2 * columns))
    kernels.add(product_work(2 * columns / image.element_size() * channels, [image]))


@_KERNELS.register('deform_conv_backward_input', 'deform_conv_backward_parameters')
def _deform_conv(image: Tensor, offset: Tensor, output: Tensor, *_: Any, **options: int) -> None:
    columns = _columns(image, offset, options['kW'] * options['kH'], options['im2col_step'])
    _hold('deform_conv', columns, size_of(output))
    _unfold_and_multiply(image, offset, options['kW'] * options['kH'], output.shape[1])


@_KERNELS.register('deform_conv_forward')
def _deform_conv_forward(image: Tensor, weight: Tensor, *tensors: Tensor, **options: Any) -> None:
    _deform_conv(image, *tensors, **options)


@_KERNELS.register('modulated_deform_conv_forward')
def _modulated_deform_conv(
    image: Tensor, weight: Tensor, bias: Tensor, ones: Tensor, offset: Tensor, *_: Any, **__: Any
) -> None:
    taps = math.prod(weight.shape[2:])
    _hold('modulated_deform_conv', _columns(image, offset, taps, images=1))
    _unfold_and_multiply(image, offset, taps, len(weight))


@_KERNELS.register('modulated_deform_conv_backward')
def _modulated_deform_conv_backward(
    image: Tensor, weight: Tensor, bias: Tensor, ones: Tensor, offset: Tensor, *_: Any, **__: Any
) -> None:
    _modulated_deform_conv(image, weight, bias, ones, offset)
    _unfold_and_multiply(image, offset, math.prod(weight.shape[2:]), len(weight))
