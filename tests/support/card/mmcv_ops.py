"""A stand-in for `mmcv._ext`. Each function allocates what its namesake in mmcv/ops/csrc does.

mmcv's Python wrappers stay real, and they allocate most outputs. An op that is not here raises.
"""

import importlib.machinery
import sys
import types

import torch
import torchvision

from .contents import Sketch, read, set_sketch, write
from .values import allocating_only

# Kernels that only write into tensors that they are given, with the places of those to be read.
_WRITES_ONLY = {
    'sigmoid_focal_loss_forward': [3],
    'softmax_focal_loss_forward': [3],
    'roi_align_forward': [2],
    'roi_pool_forward': [2],
    'deform_roi_pool_forward': [3],
    'carafe_forward': [5],
    'carafe_naive_forward': [2],
    'psamask_forward': [1],
    'ms_deform_attn_backward': [],
    'sync_bn_forward_mean': [],
    'sync_bn_forward_var': [],
    'sync_bn_forward_output': [9],
    'sync_bn_backward_param': [],
    'sync_bn_backward_data': [],
}
_WRITES_ONLY.update({name.replace('forward', 'backward'): [] for name in _WRITES_ONLY})
_KERNELS = {}


def install():
    extension = types.ModuleType('mmcv._ext')
    extension.__spec__ = importlib.machinery.ModuleSpec(extension.__name__, None)
    extension.__getattr__ = _find
    sys.modules[extension.__name__] = extension


def _find(name):
    if name.startswith('__'):
        raise AttributeError(name)

    def run(*args, **kwargs):
        if name in _KERNELS:
            return _KERNELS[name](*args, **kwargs)
        if name not in _WRITES_ONLY:
            raise NotImplementedError(f'The simulated card has no stand-in for mmcv op {name}')
        for place in _WRITES_ONLY[name]:
            _leave_noise(args[place])

    return run


def _kernel(function):
    _KERNELS[function.__name__] = function
    return function


def _leave_noise(output):
    if output.is_cuda:
        set_sketch(output, Sketch())


def _survivors(boxes, scores, iou_threshold, offset):
    corners = read(boxes) + torch.tensor([0, 0, offset, offset])
    return torchvision.ops.nms(corners, read(scores).to(corners.dtype), iou_threshold)


@_kernel
def nms(boxes, scores, iou_threshold, offset):
    kept = _survivors(boxes, scores, iou_threshold, offset)
    if not boxes.is_cuda:
        return kept
    count = len(boxes)
    with allocating_only():
        order = scores.sort(0, descending=True)[1]
        held = [
            boxes.new_empty(boxes.shape),  # in that order
            order.new_empty(count, -(-count // 64)),  # a bit for each pair
            order.new_empty(count, dtype=torch.bool),
        ]
        result = order.new_empty(len(kept))
        write(result, kept)
    del held
    return result


@_kernel
def softnms(boxes, scores, dets, iou_threshold, sigma, min_score, method, offset):
    """mmcv runs this one on the CPU. Scores do not decay here, so every box stays."""
    order = scores.argsort(descending=True)
    dets.copy_(torch.cat([boxes, scores[:, None]], 1)[order])
    return order


@_kernel
def get_compiler_version():
    return 'none'


@_kernel
def get_compiling_cuda_version():
    return torch.version.cuda


@_kernel
def ms_deform_attn_forward(value, shapes, starts, locations, weights, im2col_step):
    batch, _, heads, channels = value.shape
    output = value.new_empty(batch, locations.shape[1], heads * channels)
    _leave_noise(output)
    return output


def _columns(input, weight, output, images):
    return input.new_empty(input.shape[1] * weight[0, 0].numel(), images * output[0, 0].numel())


@_kernel
def deform_conv_forward(input, weight, offset, output, *buffers, im2col_step, **geometry):
    held = _columns(input, weight, output, im2col_step), output.new_empty(output.shape)
    _leave_noise(output)
    del held


@_kernel
def deform_conv_backward_input(
    input, offset, grad_output, grad_input, grad_offset, weight, buffer, im2col_step, **geometry
):
    held = [_columns(input, weight, grad_output, im2col_step)]
    if im2col_step > 1:  # flattening one step's transposed gradient copies it
        held.append(grad_output.new_empty(grad_output[:im2col_step].numel() // geometry['group']))


@_kernel
def deform_conv_backward_parameters(
    input, offset, grad_output, grad_weight, *buffers, im2col_step, **geometry
):
    held = [_columns(input, grad_weight, grad_output, im2col_step), torch.empty_like(grad_output)]
    if im2col_step > 1:  # the buffer has the transposed strides, and is then made contiguous
        held.append(torch.empty_like(grad_output))


@_kernel
def modulated_deform_conv_forward(input, weight, bias, ones, offset, mask, output, *_, **geometry):
    held = input.new_empty(output.shape[2:]), _columns(input, weight, output, 1)
    _leave_noise(output)
    del held


@_kernel
def modulated_deform_conv_backward(input, weight, *tensors, **geometry):
    grad_output = tensors[-1]
    held = input.new_empty(grad_output.shape[2:]), _columns(input, weight, grad_output, 1)
    del held
