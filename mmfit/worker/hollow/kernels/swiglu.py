"""xformers' SwiGLU layer. In half precision on Ampere, it recomputes its gate in backward."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from mmfit.worker.hollow.kernels.table import KERNELS
from mmfit.worker.hollow.mode import HollowMode


@KERNELS.register('xformers.SwiGLU')
class SwiGLU(nn.Module):
    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int | None = None,
        bias: bool = True,
        **_: Any,
    ) -> None:
        super().__init__()
        self.in_features, self.hidden_features = in_features, hidden_features or in_features
        self.out_features = out_features or in_features
        self.w12 = nn.Linear(in_features, 2 * self.hidden_features, bias)
        self.w3 = nn.Linear(self.hidden_features, self.out_features, bias)

    def forward(self, x: Tensor) -> Tensor:
        both = self.w12(x)
        if both.element_size() == 2 and HollowMode.current.platform.is_at_least((8, 0)):
            return _GatedProjection.apply(both, self.w3.weight.to(both.dtype), self.w3.bias)
        gate, value = both.chunk(2, dim=-1)
        return self.w3(nn.functional.silu(gate) * value)


class _GatedProjection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, both: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(both, weight, bias)
        return both.new_empty(*both.shape[:-1], weight.shape[1]) @ weight.t()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        both, weight, bias = ctx.saved_tensors
        gated_gradient = gradient @ weight
        both_gradient, gated = torch.empty_like(both), torch.empty_like(gated_gradient)
        del gated_gradient
        weight_gradient = gradient.flatten(0, -2).t() @ gated.flatten(0, -2)
        return both_gradient, weight_gradient, None if bias is None else torch.empty_like(bias)
