"""The short causal convolution that Mamba's blocks run before their scan, up to release 1.4."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from mmfit.worker.hollow.kernels.table import KERNELS, timed

_OPTIONS_WITH_STATES = 6  # from 1.2 on, backward takes so many and returns the states' gradient


@KERNELS.register('causal_conv1d_cuda.causal_conv1d_fwd')
@timed
def _forward(x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x)


@KERNELS.register('causal_conv1d_cuda.causal_conv1d_bwd')
@timed
def _backward(x: Tensor, weight: Tensor, bias: Any, dout: Tensor, *options: Any) -> list[Any]:
    has_states = len(options) == _OPTIONS_WITH_STATES
    dx = options[-3 if has_states else -2]
    gradients = [None if it is None else torch.empty_like(it) for it in (weight, bias)]
    return [torch.empty_like(x) if dx is None else dx, *gradients, *[None] * has_states]
