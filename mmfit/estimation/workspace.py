"""Scratch memory that cuDNN and cuBLAS take from torch's allocator."""

from __future__ import annotations

import math

from mmfit.core.kernel_work import Convolution


def cudnn_workspace(call: Convolution, capability: tuple[int, int]) -> int:
    """Bytes for the algorithm that cuDNN most likely picks."""
    if call.is_depthwise:  # torch has its own kernels
        return 0
    prefers_tf32 = call.direction == 'forward' and capability >= (8, 0)
    if call.suits_winograd and not prefers_tf32:
        # F(4x4, 3x3) turns each filter, and each 4x4 patch of input and output, into 6x6 values.
        patches = call.output[0] * math.prod(-(-side // 4) for side in call.output[2:])
        channels = call.weight[:2]
        return 36 * (patches * sum(channels) + math.prod(channels)) * call.element_size
    has_tensor_cores = capability >= ((7, 0) if call.element_size == 2 else (8, 0))
    if has_tensor_cores and not call.channels_last:  # those kernels work on transposed copies
        return sum(map(math.prod, (call.input, call.output, call.weight))) * call.element_size
    return 0


def cublas_workspace(capability: tuple[int, int], torch: tuple[int, int]) -> int:
    """Bytes per thread that multiplies matrices. Before torch 2.0 it is part of the context."""
    if torch < (2, 0):
        return 0
    return 32 << 20 if capability >= (9, 0) else (8 << 20) + (128 << 10)
