"""Memory that CUDA kernels allocate and free inside one op, where no dispatch mode sees it."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from mmfit.worker.hollow.layouts import convolution_format
from mmfit.worker.hollow.rules import Rules

aten = torch.ops.aten
_RULES = Rules()
_REDUCTIONS = frozenset({aten.sum, aten.nansum, aten.mean, aten.prod})
_SCANS = frozenset({aten.cumsum, aten.cumprod})


def scratch_sizes(
    op: Any, args: Sequence[Any], output: Any, torch_version: tuple[int, int]
) -> tuple[int, ...]:
    if op.overloadpacket in _REDUCTIONS or op.overloadpacket in _SCANS:
        return _converted_input(op, args[0], output)
    if op.overloadpacket is aten.binary_cross_entropy_with_logits:
        # Composed of pointwise ops, and of fewer since it is written with log_sigmoid.
        logits, *_ = args
        return (size_of(logits),) * (4 if torch_version < (2, 3) else 1)
    rule = _RULES.get(op.overloadpacket)
    return tuple(size for size in rule(*args) if size) if rule else ()


def cudnn_calls(op: Any, args: Sequence[Any], output: Any) -> tuple[tuple[Any, ...], ...]:
    """Each in the order of the fields of `Convolution`."""
    if op is aten.convolution.default:
        image, weight, _, stride, _, dilation, transposed, _, groups = args
        passes = ['data' if transposed else 'forward']
    elif op is aten.convolution_backward.default:
        output, image, weight, _, stride, _, dilation, transposed, _, groups, wanted = args
        passes = ['forward' if transposed else 'data'] * wanted[0] + ['filter'] * wanted[1]
    else:
        return ()
    channels_last = convolution_format(image, weight) != torch.contiguous_format
    if transposed:
        image, output = output, image
    shapes = (list(image.shape), list(output.shape), list(weight.shape))
    settings = (max(stride), max(dilation), groups, image.element_size(), channels_last)
    return tuple((direction, *shapes, *settings) for direction in passes)


def size_of(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _copy_of(tensor: Tensor, memory_format: Any = torch.contiguous_format) -> int:
    return 0 if tensor.is_contiguous(memory_format=memory_format) else size_of(tensor)


def _converted_input(op: Any, source: Tensor, output: Tensor) -> tuple[int, ...]:
    """The kernel reads the type that it writes, so the sum of a mask starts with an int64 copy.

    Only a reduction from half precision to float32 converts as it reads.
    """
    widens_half = source.dtype in (torch.float16, torch.bfloat16) and output.dtype == torch.float32
    if source.dtype == output.dtype or (widens_half and op.overloadpacket in _REDUCTIONS):
        return ()
    return (source.numel() * output.element_size(),)


@_RULES.register(aten.count_nonzero)
def _count_nonzero(source: Tensor, *options: Any) -> list[int]:
    mask = 0 if source.dtype == torch.bool else source.numel()
    return [mask, 8 * source.numel()]  # it is the sum of a mask


@_RULES.register(aten.convolution)
def _convolution(image: Tensor, weight: Tensor, *options: Any) -> list[int]:
    memory_format = convolution_format(image, weight)
    return [_copy_of(image, memory_format), _copy_of(weight, memory_format)]


@_RULES.register(aten.convolution_backward)
def _convolution_backward(gradient: Tensor, image: Tensor, weight: Tensor, *_: Any) -> list[int]:
    return [_copy_of(gradient, convolution_format(image, weight)), *_convolution(image, weight)]


@_RULES.register(aten.native_batch_norm, aten.max_pool2d_with_indices, aten.avg_pool2d)
def _dense_input(image: Tensor, *options: Any) -> list[int]:
    return [_copy_of(image, suggest_memory_format(image))]


@_RULES.register(
    aten.native_batch_norm_backward,
    aten.max_pool2d_with_indices_backward,
    aten.avg_pool2d_backward,
)
def _dense_gradient_and_input(gradient: Tensor, image: Tensor, *options: Any) -> list[int]:
    return [_copy_of(gradient, suggest_memory_format(image)), *_dense_input(image)]


@_RULES.register(aten.upsample_bilinear2d_backward, aten.upsample_nearest2d_backward)
def _dense_gradient(gradient: Tensor, *options: Any) -> Sequence[int]:
    return _dense_input(gradient)


@_RULES.register(aten.native_layer_norm, aten._softmax, aten._log_softmax, aten.topk)
def _contiguous_input(activation: Tensor, *options: Any) -> list[int]:
    return [_copy_of(activation)]


@_RULES.register(aten.native_layer_norm_backward, aten._log_softmax_backward_data)
def _contiguous_pair(gradient: Tensor, saved: Tensor, *options: Any) -> list[int]:
    return [_copy_of(gradient), _copy_of(saved)]


@_RULES.register(aten._softmax_backward_data)
def _softmax_backward(gradient: Tensor, *options: Any) -> list[int]:
    return [size_of(gradient)]  # the kernel is fed gradient * output


def _blas_copy(matrix: Tensor) -> int:
    """cuBLAS takes row-major or column-major matrices; anything else is copied."""
    (rows, columns), (row_step, column_step) = matrix.shape[-2:], matrix.stride()[-2:]
    row_major = (column_step == 1 or columns == 1) and (row_step >= columns or rows == 1)
    column_major = (row_step == 1 or rows == 1) and (column_step >= rows or columns == 1)
    return 0 if row_major or column_major else size_of(matrix)


@_RULES.register(aten.mm, aten.bmm, aten.addmm, aten.baddbmm)
def _matrix_product(*operands: Tensor) -> list[int]:
    return [_blas_copy(matrix) for matrix in operands[-2:]]


@_RULES.register(aten.sort)
def _sort(keys: Tensor, *options: Any) -> list[int]:
    indices = keys.numel() * 8
    return [indices, indices + size_of(keys)]  # the initial order, and radix sort's second buffer


@_RULES.register(aten.argmax, aten.argmin)
def _position_of_extreme(scores: Tensor, dim: int | None = None, *options: Any) -> list[int]:
    """Beyond 32-bit offsets it runs in parts, and keeps a value and an index for each result."""
    if dim is None or size_of(scores) < 1 << 31:
        return []
    return [16 * scores.numel() // scores.shape[dim]]
