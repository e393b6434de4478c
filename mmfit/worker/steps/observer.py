"""Follows a training step through its stages, and notes what the planner must know about it."""

from __future__ import annotations

import gc
from collections import Counter
from contextlib import contextmanager
from functools import partial
from typing import Any, Iterator

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmfit.worker.hollow.mode import HollowMode


class Observer:
    def __init__(self, model: nn.Module, mode: HollowMode) -> None:
        self.mode = mode
        self.model = model
        self.wrapped = _trainable(model)  # DDP takes its list before train() freezes more
        model.train()
        self.trainable = _trainable(model)
        self._gradients: Counter[str] = Counter()
        self._batch_norms: dict[str, bool] = {}  # name -> fed one value per image and channel
        self._step_seconds = 0.0
        for name, parameter in self.trainable.items():
            parameter.register_post_accumulate_grad_hook(partial(self._got_gradient, name))
        for name, module in model.named_modules():
            if isinstance(module, _BatchNorm) and module.training:
                module.register_forward_pre_hook(partial(self._ran_batch_norm, name))

    def keep_gradients(self) -> None:
        """Start as a later iteration does when the last one's gradients are still allocated."""
        self.mode.ledger.category = 'gradients'
        for parameter in self.trainable.values():
            parameter.grad = torch.empty_like(parameter)

    def begin_forward(self) -> None:
        self.mode.ledger.category = 'activations'
        self.mode.seconds = 0.0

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
        self._step_seconds = self.mode.seconds
        ledger.category = 'optimizer'

    def finish(self) -> dict[str, Any]:
        """The fields of `StepFacts`."""
        gc.collect()
        self.mode.ledger.close()
        return {
            'seconds': self._step_seconds,
            'update_seconds': self.mode.seconds - self._step_seconds,
            'trainable': list(self.trainable),
            'without_gradient': [name for name in self.trainable if name not in self._gradients],
            'frozen_late': [name for name in self.wrapped if name not in self.trainable],
            'reduced_twice': [name for name, count in self._gradients.items() if count > 1],
            'checkpointed_calls': self.mode.checkpointed_calls,
            'live_batch_norms': len(self._batch_norms),
            'pooled_batch_norms': [name for name, pooled in self._batch_norms.items() if pooled],
        }

    def _got_gradient(self, name: str, parameter: Tensor) -> None:
        if parameter.grad is not None:
            self._gradients[name] += 1
            self.mode.ledger.label(parameter.grad, 'gradients')

    def _ran_batch_norm(self, name: str, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        pooled = bool(inputs) and inputs[0].shape[2:].numel() == 1
        self._batch_norms[name] = pooled or self._batch_norms.get(name, False)


def _trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
