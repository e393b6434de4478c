"""Steps as mmcv 1.x runners and their optimizer hooks take them."""

from __future__ import annotations

import copy
import importlib
from typing import Any

import torch
from torch import Tensor, nn

from mmfit.core.job import Settings
from mmfit.worker.hollow.mode import META
from mmfit.worker.steps.observer import Observer
from mmfit.worker.steps.optimizers import choose_kernels, drops_gradients

_LATE_EPOCH = 1000  # heads that switch behaviour after a warm-up show the later behaviour


def prepare(model: Any, cfg: Any, settings: Settings) -> None:
    from mmcv.runner import wrap_fp16_model

    if settings.amp or settings.val_amp:
        wrap_fp16_model(model)
    if hasattr(model, 'set_epoch'):
        model.set_epoch(_LATE_EPOCH)


def build_optimizer(model: nn.Module, cfg: Any, package: str) -> Any:
    import mmcv.runner

    core = importlib.import_module(f'{package}.core')  # registers the package's own constructors
    build = getattr(core, 'build_optimizer', mmcv.runner.build_optimizer)
    return build(model, copy.deepcopy(cfg.optimizer))


def keeps_gradients(settings: Settings, observer: Observer) -> bool:
    return True  # the hooks clear them only after the next forward pass


def train(model: Any, optimizer: Any, data: Any, settings: Settings, observer: Observer) -> None:
    choose_kernels(optimizer, observer.mode.platform)
    loss = model.train_step(_scatter(data), optimizer)['loss']
    if settings.accumulation == 1 and drops_gradients(observer.mode.platform):
        optimizer.zero_grad(set_to_none=True)
    with observer.backward():
        loss.backward()
    if settings.grad_clip:
        trained = [weight for weight in model.parameters() if weight.grad is not None]
        torch.nn.utils.clip_grad_norm_(trained, **settings.grad_clip)
    optimizer.step()


def validate(model: Any, data: Any, settings: Settings, package: str) -> None:
    options = {'rescale': True} if package == 'mmdet' else {}
    model(return_loss=False, **options, **_scatter(data))


def _scatter(item: Any) -> Any:
    """What `MMDataParallel` hands the model on one GPU."""
    from mmcv.parallel import DataContainer

    if isinstance(item, DataContainer):
        return item.data[0] if item.cpu_only else _scatter(item.data[0])
    if isinstance(item, Tensor):
        return item.to(META)
    if isinstance(item, (list, tuple)):
        return type(item)(map(_scatter, item))
    if isinstance(item, dict):
        return {key: _scatter(value) for key, value in item.items()}
    return item
