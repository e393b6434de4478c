"""Scratch memory that cuDNN and cuBLAS take from torch's allocator."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence


class Convolution(NamedTuple):
    direction: str  # forward, data (the input's gradient) or filter (the weight's)
    input: Sequence[int]
    output: Sequence[int]
    weight: Sequence[int]
    stride: int
    dilation: int
    groups: int
    element_size: int
    channels_last: bool


def cudnn_workspace(call: Convolution, capability: tuple[int, int], torch: tuple[int, int]) -> int:
    taps = tuple(call.weight[2:])
    operands = sum(map(math.prod, (call.input, call.output, call.weight))) * call.element_size
    if call.groups > 1 and call.weight[1] == 1:
        return 0
    if (
        taps == (3, 3)
        and call.stride == call.dilation == call.groups == 1
        and call.element_size == 4
        and min(call.weight[:2]) >= 64
        and min(call.output[2:]) >= 4
    ):
        tiles = call.output[0] * math.prod(-(-side // 4) for side in call.output[2:])
        return 36 * 4 * (tiles * sum(call.weight[:2]) + math.prod(call.weight[:2]))
    if (
        call.element_size == 2 and capability >= (7, 0) or capability >= (8, 0)
    ) and not call.channels_last:
        return operands
    return 0


def cublas_workspace(capability: tuple[int, int], torch: tuple[int, int]) -> int:
    """Bytes per thread that multiplies matrices. Before torch 2.0 it is part of the context."""
    if torch < (2, 0):
        return 0
    return 32 << 20 if capability >= (9, 0) else (8 << 20) + (128 << 10)
