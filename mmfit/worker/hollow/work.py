"""A roofline model of an op's time on the card. It ranks plans; it does not predict a clock."""

from __future__ import annotations

import math
from typing import Any, Sequence

import torch
from torch import Tensor

from mmfit.worker.hollow.scratch import size_of

aten = torch.ops.aten
MATRIX_PRODUCTS = frozenset({aten.mm, aten.bmm, aten.addmm, aten.baddbmm})

# Sustained rates of a V100. Only their ratios matter.
_FLOPS = 11e12
_TENSOR_CORE_FLOPS = 45e12
_BYTES_PER_SECOND = 700e9
LAUNCH_SECONDS = 8e-6


def flops(op: Any, args: Sequence[Any], outputs: Sequence[Any]) -> int:
    if op.overloadpacket in MATRIX_PRODUCTS:
        return 2 * outputs[0].numel() * args[-1].shape[-2]
    if op is aten.convolution.default:
        strided = args[0] if args[6] else outputs[0]
        return 2 * strided.numel() * math.prod(args[1].shape[1:])
    if op is aten.convolution_backward.default:
        strided = args[1] if args[7] else args[0]
        return 2 * strided.numel() * math.prod(args[2].shape[1:]) * sum(args[-1][:2])
    return 0


def seconds(operations: int, tensors: Sequence[Tensor], tensor_cores: bool) -> float:
    accelerated = tensor_cores and operations and tensors[0].element_size() == 2
    compute = operations / (_TENSOR_CORE_FLOPS if accelerated else _FLOPS)
    return max(compute, sum(map(size_of, tensors)) / _BYTES_PER_SECOND, LAUNCH_SECONDS)
