"""Keep garbage and NaN out of steps that are taken only for their memory.

Some CUDA kernels assert on their input, and a failed assert ends the process's use of the GPU.
"""

from __future__ import annotations

import math
from typing import Any, ContextManager

import torch
from torch import Tensor, nn

from mmfit.runtime.patching import patched


def awaits_init_weights(model: nn.Module) -> bool:
    return hasattr(model, 'init_weights') and not getattr(model, '_is_init', False)


def fill_weights(model: nn.Module) -> None:
    """Overwrite every parameter, on the scale of torch's own defaults.

    Constructors such as DINO's leave some as `torch.Tensor(shape)`, and their values do not show
    which. `init_weights` is no help: it may download, and it need not be safe to call twice.
    """
    for name, parameter in model.named_parameters():
        if not (parameter.is_floating_point() and parameter.numel()):
            continue
        if parameter.dim() > 1:
            bound = parameter[0].numel() ** -0.5
            parameter.data.uniform_(-bound, bound)
        else:
            parameter.data.fill_(0 if 'bias' in name.rpartition('.')[2] else 1)
    zero_nans(model)  # buffers hold tables and statistics, so only what is surely garbage goes


def zero_nans(model: nn.Module) -> None:
    """An infinite gradient turns a weight into NaN even at lr 0."""
    for tensor in (*model.parameters(), *model.buffers()):
        values = tensor.data
        is_dense = values.layout == torch.strided and values.numel()
        if is_dense and values.is_floating_point() and math.isnan(values.max()):
            values.masked_fill_(torch.isnan(values), 0)


def clamped_probabilities() -> ContextManager[None]:
    """`binary_cross_entropy` asserts that it gets values from 0 to 1, and NaN is not one."""
    real = nn.functional.binary_cross_entropy

    def binary_cross_entropy(input: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return real(_clamped(input), _clamped(target), *args, **kwargs)

    return patched(nn.functional, {'binary_cross_entropy': binary_cross_entropy})


def _clamped(values: Tensor) -> Tensor:
    if not values.numel() or (values.min() >= 0 and values.max() <= 1):
        return values  # a copy would count towards the peak
    return values.masked_fill(torch.isnan(values), 0).clamp(0, 1)
