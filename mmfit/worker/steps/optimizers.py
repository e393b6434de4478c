"""Make an optimizer behave as it would on the GPU under the training torch."""

from __future__ import annotations

from typing import Any

from mmfit.worker.hollow.mode import Platform


def drops_gradients(platform: Platform) -> bool:
    """Whether `zero_grad` frees gradients or only zeroes them."""
    return platform.torch >= (2, 0)


def choose_kernels(optimizer: Any, platform: Platform) -> None:
    """From torch 2.0, CUDA updates a whole group at once, with temporaries as large as it."""
    for group in optimizer.param_groups:
        if group.get('fused'):  # no temporaries, and the one-at-a-time update comes closest
            group.update(fused=None, foreach=False)
        elif 'foreach' in group and group['foreach'] is None:
            group['foreach'] = platform.torch >= (2, 0)
