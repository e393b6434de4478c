"""One context that turns hollow execution on."""

from __future__ import annotations

import gc
import random
from contextlib import ExitStack, contextmanager
from typing import Iterator

import numpy as np
import torch
import torch._dynamo  # torch imports it on first use, which fails once `torch.cuda` is patched
from torch import Tensor, nn

from mmfit.worker.hollow.autocast import emulate_autocast
from mmfit.worker.hollow.cuda import pretend_cuda
from mmfit.worker.hollow.fused import register_fused_kernels
from mmfit.worker.hollow.layouts import prefer_native_meta_kernels
from mmfit.worker.hollow.mode import META, HollowMode
from mmfit.worker.hollow.op_effects import Platform

# Larger weights are never initialised or read. Smaller ones may be scales that code depends on.
LARGEST_REAL_WEIGHT = 4096


@contextmanager
def hollow_device(platform: Platform, amp: bool = False) -> Iterator[HollowMode]:
    prefer_native_meta_kernels()
    register_fused_kernels()
    seed_everything()
    with ExitStack() as stack:
        # The collector's timing is luck. Without it, tensors in cycles last the whole step.
        gc.disable()
        stack.callback(gc.enable)
        stack.enter_context(pretend_cuda())
        if amp:
            stack.enter_context(emulate_autocast())
        mode = HollowMode(platform)
        with mode:
            yield mode


def seed_everything() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)


def _all_modules(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Distillation hides its teacher from `modules()`, and moves it by overriding `cuda()`."""
    yield from model.named_modules()
    for name, attribute in vars(model).items():
        if isinstance(attribute, nn.Module):
            yield from attribute.named_modules(prefix=name)


def move_to_device(model: nn.Module, mode: HollowMode) -> None:
    """`model.cuda()`. Torch's own move to `meta` would untie shared parameters."""
    moved: dict[int, tuple[Tensor, Tensor]] = {}

    def move(tensor: Tensor) -> Tensor:
        if id(tensor) not in moved:
            placed = tensor.detach().to(META)
            if isinstance(tensor, nn.Parameter):
                if tensor.numel() > LARGEST_REAL_WEIGHT:
                    mode.ledger.record(placed, 'to').value = mode.noise(True)
                placed = nn.Parameter(placed, tensor.requires_grad)
            moved[id(tensor)] = (tensor, placed)
        return moved[id(tensor)][1]

    for name, module in _all_modules(model):
        mode.ledger.module_names[id(module)] = name
        for table in (module._parameters, module._buffers):
            table.update({key: move(item) for key, item in table.items() if item is not None})  # type: ignore[misc]
        if hasattr(module, '_device'):  # mmengine's data preprocessors
            module._device = META  # type: ignore[assignment]
