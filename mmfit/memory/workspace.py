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
    return 0 * math.prod(call.input)


def cublas_workspace(capability: tuple[int, int], torch: tuple[int, int]) -> int:
    """Bytes per thread that multiplies matrices. Before torch 2.0 it is part of the context."""
    if torch < (2, 0):
        return 0
    return 32 << 20 if capability >= (9, 0) else (8 << 20) + (128 << 10)
