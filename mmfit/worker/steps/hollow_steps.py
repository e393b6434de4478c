"""Each generation's steps as the training torch takes them, observed on the hollow device."""

from __future__ import annotations

import gc
import sys
import weakref
from collections import Counter
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, ContextManager, Iterator

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmfit.core.kernel_work import KernelWork
from mmfit.core.tree import type_name
from mmfit.runtime.engine import EngineSteps
from mmfit.runtime.mmcv1 import Mmcv1Steps
from mmfit.worker.hollow.mode import META, HollowMode, Platform
from mmfit.worker.steps.optimizers import stood_in

_FREES_GRADIENTS = (2, 0)  # before this torch, `zero_grad` only zeroes them


class Observer:
    """Follows a training step through its stages, and notes what the planner must know."""

    def __init__(self, model: nn.Module, mode: HollowMode, in_buckets: bool = False) -> None:
        self.mode = mode
        self.in_buckets = in_buckets  # DDP makes each finished gradient a view of its bucket
        self._keeps_gradients = False
        self.wrapped = _trainable(model)  # DDP takes its list before train() freezes more
        model.train()
        self.trainable = _trainable(model)
        self._gradients: Counter[str] = Counter()
        self._batch_norms: dict[str, bool] = {}  # name -> fed one value per image and channel
        self.step_work: list[KernelWork] = []  # forward and backward
        self._ran_plain_norm = False
        self.synced_norms = 0  # calls of BatchNorm layers that collect from every rank
        # The collector cannot see through these hooks, so a cycle would keep every trace alive.
        got_gradient = partial(Observer._got_gradient, weakref.proxy(self))
        for name, parameter in self.trainable.items():
            parameter.register_post_accumulate_grad_hook(partial(got_gradient, name))
        for name, module in model.named_modules():
            if _is_batch_norm(module) and module.training:
                module.register_forward_pre_hook(partial(self._ran_batch_norm, name))

    def keep_gradients(self) -> None:
        """Start as a later iteration does when the last one's gradients are still allocated."""
        self._keeps_gradients = True
        self.mode.ledger.category = 'gradients'
        for parameter in self.trainable.values():
            parameter.grad = torch.empty_like(parameter)

    @contextmanager
    def backward(self) -> Iterator[None]:
        """What follows this block is the update."""
        ledger = self.mode.ledger
        ledger.category = 'backward'
        self.mode.values_matter = False
        yield
        for name, parameter in self.trainable.items():
            if name not in self._gradients and parameter.grad is not None:
                ledger.erase(parameter.grad)
                parameter.grad = None
        self.step_work += self.mode.kernels.take()
        ledger.category = 'optimizer'

    def with_gradient(self) -> set[nn.Parameter]:
        return {self.trainable[name] for name in self._gradients}

    def finish(self) -> dict[str, Any]:
        """The fields of `StepFacts`."""
        if self.in_buckets and self._keeps_gradients:
            self.keep_gradients()  # the steps that only accumulate make their own again
        gc.collect(1)  # the step's own cycles, which are young as the collector was off
        self.mode.ledger.close()
        return {
            'trainable': list(self.trainable),
            'without_gradient': [name for name in self.trainable if name not in self._gradients],
            'frozen_late': [name for name in self.wrapped if name not in self.trainable],
            'reduced_twice': [name for name, count in self._gradients.items() if count > 1],
            'checkpointed_calls': self.mode.checkpointed_calls,
            'live_batch_norms': len(self._batch_norms),
            'synced_batch_norms': self.synced_norms > 0 and not self._ran_plain_norm,
            'pooled_batch_norms': [name for name, pooled in self._batch_norms.items() if pooled],
        }

    def _got_gradient(self, name: str, parameter: Tensor) -> None:
        if parameter.grad is not None:
            self._gradients[name] += 1
            self.mode.ledger.label(parameter.grad, 'gradients')
            if self.in_buckets:
                parameter.grad = torch.empty_like(parameter)
                self.mode.ledger.erase(parameter.grad)

    def _ran_batch_norm(self, name: str, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        is_synced = 'Sync' in type(module).__name__
        self.synced_norms += is_synced
        self._ran_plain_norm |= not is_synced
        pooled = bool(inputs) and inputs[0].shape[2:].numel() == 1
        self._batch_norms[name] = pooled or self._batch_norms.get(name, False)


class HollowEngineSteps(EngineSteps):
    def build_optimizer(self, cfg: Any) -> None:
        description = cfg.optim_wrapper.copy()
        if type_name(description) in ('', 'OptimWrapper', 'AmpOptimWrapper'):
            # The loss scaler needs a real GPU, and allocates next to nothing.
            description['type'] = 'OptimWrapper'
            for key in ('loss_scale', 'dtype', 'use_fsdp'):
                description.pop(key, None)
        if description.get('optimizer'):
            description['optimizer'] = stood_in(description['optimizer'])
        description.pop('accumulative_counts', None)  # the traced step is the one that updates
        super().build_optimizer({'optim_wrapper': description})

    def report_to(self, observer: Observer) -> None:
        wrapper, platform = self.optimizer, observer.mode.platform
        _choose_kernels(wrapper.optimizer, platform)
        frees = self.settings.accumulation == 1 and platform.torch >= _FREES_GRADIENTS
        if not frees and (self.settings.accumulation > 1 or not observer.in_buckets):
            observer.keep_gradients()
        zero_grad = wrapper.zero_grad
        wrapper.zero_grad = lambda **_: zero_grad(set_to_none=frees)
        wrapper.backward = observer.backward()(wrapper.backward)
        wrapper.optim_context = lambda model: _autocast(self.settings.amp)

    def _validation_precision(self) -> ContextManager[Any]:
        return _autocast('float16' if self.settings.val_amp else None)


class HollowMmcv1Steps(Mmcv1Steps):
    def build_optimizer(self, cfg: Any) -> None:
        super().build_optimizer(SimpleNamespace(optimizer=stood_in(cfg.optimizer)))

    def report_to(self, observer: Observer) -> None:
        self._observer = observer
        _choose_kernels(self.optimizer, observer.mode.platform)
        observer.keep_gradients()  # the hooks clear them only after the next forward pass
        self._ran_backward = False
        # For a model whose train_step does all of this itself.
        frees = observer.mode.platform.torch >= _FREES_GRADIENTS
        self.optimizer.zero_grad = partial(self.optimizer.zero_grad, set_to_none=frees)
        self.optimizer.register_step_pre_hook(self._before_update)

    def _before_update(self, *_: Any) -> None:
        if not self._ran_backward:
            with self._observer.backward():
                self._ran_backward = True

    def _backward(self, loss: Tensor, clear: bool) -> None:
        if clear and self._observer.mode.platform.torch >= _FREES_GRADIENTS:
            self.optimizer.zero_grad(set_to_none=True)
        with self._observer.backward():
            loss.backward()
        self._ran_backward = True

    def _scatter(self, data: Any) -> Any:
        from mmcv.parallel import DataContainer

        if isinstance(data, DataContainer):
            return data.data[0] if data.cpu_only else self._scatter(data.data[0])
        if isinstance(data, (list, tuple)):
            return type(data)(map(self._scatter, data))
        if isinstance(data, dict):
            return {key: self._scatter(value) for key, value in data.items()}
        return data.to(META) if isinstance(data, Tensor) else data


HOLLOW_STEPS: dict[str, Any] = {'mmengine': HollowEngineSteps, 'mmcv1': HollowMmcv1Steps}


def _choose_kernels(optimizer: Any, platform: Platform) -> None:
    """From torch 2.0, CUDA updates a whole group at once, with temporaries as large as it."""
    for group in optimizer.param_groups:
        if group.get('fused'):  # no temporaries, and the one-at-a-time update comes closest
            group.update(fused=None, foreach=False)
        elif 'foreach' in group and group['foreach'] is None:
            group['foreach'] = platform.torch >= (2, 0)


def _is_batch_norm(module: nn.Module) -> bool:
    mmcv_module = sys.modules.get('mmcv.ops.sync_bn')
    return isinstance(module, (_BatchNorm, getattr(mmcv_module, 'SyncBatchNorm', _BatchNorm)))


def _autocast(dtype: str | None) -> ContextManager[Any]:
    return torch.autocast('cuda', getattr(torch, dtype or 'float16'), enabled=dtype is not None)


def _trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
