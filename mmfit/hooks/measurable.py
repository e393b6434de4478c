"""Which runs, of either generation, can take trial steps."""

from __future__ import annotations

from typing import Any, Iterable

from torch import nn
from torch.nn.parallel import DataParallel, DistributedDataParallel


def is_measurable(
    wrapped: nn.Module, model: nn.Module, optimizer: Any, hooks: Iterable[Any]
) -> bool:
    """Sharded models, DeepSpeed, Apex and DDP around parts keep state that no sandbox restores.

    Gradients that live in DDP's buckets would be allocated a second time by the trial, and
    ZeRO's update would wait for the ranks that take no part in it.
    """
    return (
        (model is wrapped or isinstance(wrapped, (DataParallel, DistributedDataParallel)))
        and not any(isinstance(module, DistributedDataParallel) for module in model.modules())
        and not getattr(wrapped, 'gradient_as_bucket_view', False)
        and not hasattr(getattr(optimizer, 'optimizer', optimizer), 'consolidate_state_dict')
        and not _uses_apex(optimizer, hooks)
    )


def _uses_apex(optimizer: Any, hooks: Iterable[Any]) -> bool:
    optimizers = optimizer.values() if isinstance(optimizer, dict) else [optimizer]
    return (
        'Apex' in type(optimizer).__name__
        or any(hasattr(each, '_amp_stash') for each in optimizers)  # from `amp.initialize`
        or any(getattr(hook, 'use_fp16', False) for hook in hooks)  # the forks' DistOptimizerHook
    )
