"""Optimizers that cannot run here as they are: ZeRO needs its ranks, and 8-bit ones a GPU."""

from __future__ import annotations

import math
import re
from typing import Any

import torch

from mmfit.config.optimizers import is_zero, update_rule

_EIGHT_BIT = re.compile(r'(?:bnb_)?(?:Paged)?(AdamW?|LAMB|Lion|SGD|LARS|RMSprop|Adagrad)8bit')
_ZEROS_OWN = ('optimizer_type', 'process_group', 'parameters_as_bucket_view', 'overlap_with_ddp')
_BLOCK = 256  # values that share a scale


def stood_in(optimizer: Any) -> Any:
    """The config of an optimizer that allocates alike. For ZeRO, add `update_one_share`."""
    if is_zero(optimizer):
        kept = {key: value for key, value in optimizer.items() if key not in _ZEROS_OWN}
        return type(optimizer)({**kept, 'type': update_rule(optimizer)})
    eight_bit = _EIGHT_BIT.fullmatch(update_rule(optimizer))
    if not eight_bit:
        return optimizer
    moments = 2 if eight_bit[1] in ('Adam', 'AdamW', 'LAMB') else 1
    return type(optimizer)({**optimizer, 'type': _EightBit, 'moments': moments})


class _EightBit(torch.optim.Optimizer):
    """As bitsandbytes: a byte for each moment of a weight, and a kernel with no temporaries."""

    def __init__(self, params: Any, min_8bit_size: int = 4096, **defaults: Any) -> None:
        super().__init__(params, {'min_8bit_size': min_8bit_size, **defaults})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (it for it in group['params'] if it.grad is not None):
                is_small = weight.numel() < group['min_8bit_size']
                for moment in range(0 if self.state[weight] else group['moments']):
                    values = torch.zeros_like(weight, dtype=None if is_small else torch.uint8)
                    scales = weight.new_zeros(0 if is_small else math.ceil(weight.numel() / _BLOCK))
                    self.state[weight][moment] = values, scales
                weight.add_(weight.grad)


def update_one_share(optimizer: Any, ranks: int) -> None:
    """Have it update only what ZeRO gives the rank that has the most to train."""
    groups = optimizer.param_groups
    shares: list[set[torch.Tensor]] = [set() for _ in range(ranks)]
    sizes = [0] * ranks
    for group in groups:
        for weight in sorted(group['params'], key=torch.Tensor.numel, reverse=True):
            rank = sizes.index(min(sizes))
            shares[rank].add(weight)
            sizes[rank] += weight.numel()
    whole = [group['params'] for group in groups]

    def narrow(*_: Any) -> None:
        share = max(shares, key=lambda its: sum(it.numel() for it in its if it.grad is not None))
        for group in groups:
            group['params'] = [weight for weight in group['params'] if weight in share]

    def widen(*_: Any) -> None:
        for group, weights in zip(groups, whole):
            group['params'] = weights

    optimizer.register_step_pre_hook(narrow)
    optimizer.register_step_post_hook(widen)
