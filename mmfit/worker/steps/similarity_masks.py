"""SimCLR's masks span the samples of all GPUs. They are too large to compute, but easy to count."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from mmfit.runtime.patching import patched
from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.values import Noise, SparseMask


def similarity_masks_counted(mode: HollowMode, model: nn.Module) -> AbstractContextManager[Any]:
    """Each takes one entry out of every row: the sample itself, and then its other view."""
    if 'SimCLR' not in (kind.__name__ for kind in type(model).__mro__):
        return nullcontext()
    select = torch.masked_select

    def select_counted(source: Tensor, mask: Tensor) -> Tensor:
        entry = mode.ledger.find(mask)
        if entry and isinstance(entry.value, Noise) and mask.dim() == 2:
            entry.value = SparseMask(mask.numel(), slice(mask.numel() - len(mask)))
        return select(source, mask)

    return patched(torch, {'masked_select': select_counted})
