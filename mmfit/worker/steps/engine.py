"""Steps as mmengine's Runner takes them."""

from __future__ import annotations

import copy
from contextlib import contextmanager
from typing import Any, Iterator

import torch
from torch import nn

from mmfit.core.job import Settings
from mmfit.core.tree import type_name
from mmfit.worker.steps.observer import Observer
from mmfit.worker.steps.optimizers import choose_kernels, drops_gradients

# Heads that switch behaviour after a warm-up read these. The trace shows the later behaviour.
_LATE_IN_TRAINING = {'epoch': 1000, 'iter': 1_000_000, 'max_epochs': 2000, 'max_iters': 2_000_000}
_PRECISION_KEYS = ('loss_scale', 'dtype', 'use_fsdp')


def prepare(model: nn.Module, cfg: Any, settings: Settings) -> None:
    from mmengine.logging import MessageHub

    MessageHub.get_current_instance().update_info_dict(_LATE_IN_TRAINING)
    if cfg.get('activation_checkpointing'):
        from mmengine.runner.activation_checkpointing import turn_on_activation_checkpointing

        turn_on_activation_checkpointing(model, cfg.activation_checkpointing)


def build_optimizer(model: nn.Module, cfg: Any, package: str) -> Any:
    from mmengine.optim import build_optim_wrapper

    description = copy.deepcopy(cfg.optim_wrapper)
    if type_name(description) in ('', 'OptimWrapper', 'AmpOptimWrapper'):
        # The loss scaler needs a real GPU, and allocates next to nothing.
        description['type'] = 'OptimWrapper'
        for key in _PRECISION_KEYS:
            description.pop(key, None)
    description.pop('accumulative_counts', None)  # the traced step is the one that updates
    return build_optim_wrapper(model, description)


def keeps_gradients(settings: Settings, observer: Observer) -> bool:
    return settings.accumulation > 1 or not drops_gradients(observer.mode.platform)


def train(model: Any, wrapper: Any, data: Any, settings: Settings, observer: Observer) -> None:
    choose_kernels(wrapper.optimizer, observer.mode.platform)
    keep = keeps_gradients(settings, observer)
    backward, zero_grad = wrapper.backward, wrapper.zero_grad

    def observed_backward(*args: Any, **kwargs: Any) -> None:
        with observer.backward():
            backward(*args, **kwargs)

    @contextmanager
    def optim_context(model: nn.Module) -> Iterator[None]:
        with _autocast(settings.amp):
            yield

    wrapper.backward = observed_backward
    wrapper.optim_context = optim_context
    wrapper.zero_grad = lambda **_: zero_grad(set_to_none=not keep)
    model.train_step(data, wrapper)


def validate(model: Any, data: Any, settings: Settings, package: str) -> None:
    with _autocast('float16' if settings.val_amp else None):
        model.val_step(data)


def _autocast(dtype: str | None) -> Any:
    return torch.autocast('cuda', getattr(torch, dtype or 'float16'), enabled=dtype is not None)
