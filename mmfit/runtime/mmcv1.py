"""Building and stepping as the train scripts, runners and optimizer hooks of mmcv 1.x do."""

from __future__ import annotations

import copy
import importlib
from typing import Any

from torch import Tensor, nn

from mmfit.packages import Package, package_of
from mmfit.runtime.steps import Steps
from mmfit.runtime.trained_model import LATE_CLOCK
from mmfit.runtime.wrapped_model import build_wrapped


class Mmcv1Steps(Steps):
    @staticmethod
    def build_model(cfg: Any, package: Package) -> nn.Module:
        build = getattr(importlib.import_module(f'{package.name}.models'), package.builder)
        outer = {key: cfg.get(key) for key in ('train_cfg', 'test_cfg') if package.outer_model_cfgs}
        return build_wrapped(cfg, package.name, build, **outer)

    @staticmethod
    def without_sync_bn(model: nn.Module) -> nn.Module:
        from mmcv.cnn.utils.sync_bn import revert_sync_batchnorm

        return revert_sync_batchnorm(model)

    def prepare_model(self) -> None:
        from mmcv.runner import wrap_fp16_model

        if self.settings.amp or self.settings.val_amp:
            wrap_fp16_model(self.model)

    def build_optimizer(self, cfg: Any) -> None:
        from mmcv.runner import build_optimizer

        core = importlib.import_module(f'{self.config.package}.core')  # has its own constructors
        build = getattr(core, 'build_optimizer', build_optimizer)
        self.optimizer = build(self.model, copy.deepcopy(cfg.optimizer))

    def set_late_clock(self) -> None:
        if hasattr(self.model, 'set_epoch'):
            self.model.set_epoch(LATE_CLOCK['epoch'])

    def prepare_trial(self) -> int:
        for optimizer in self._optimizers():
            for group in optimizer.param_groups:
                group['lr'] = 0.0
        return 1

    def train(self, data: Any) -> None:
        # As in OptimizerHook, the last step's gradients live through the forward pass.
        loss = self.model.train_step(self._scatter(data), self.optimizer).get('loss')
        if loss is None:  # the model has run backward and stepped the optimizer itself
            return
        self._backward(loss, clear=self.settings.accumulation == 1)
        if self.settings.grad_clip:
            trained = [weight for weight in self.model.parameters() if weight.grad is not None]
            nn.utils.clip_grad_norm_(trained, **self.settings.grad_clip)
        for optimizer in self._optimizers():
            optimizer.step()

    def validate(self, data: Any) -> None:
        options = {'rescale': True} if package_of(self.config).rescales_results else {}
        self.model(return_loss=False, **options, **self._scatter(data))

    def _optimizers(self) -> list[Any]:
        several = isinstance(self.optimizer, dict)
        return list(self.optimizer.values()) if several else [self.optimizer]

    def _scatter(self, data: Any) -> Any:
        """What `MMDataParallel` hands the model on one device."""
        from mmcv.parallel import scatter

        device = next(self.model.parameters()).device
        return scatter(data, [device.index if device.type == 'cuda' else -1])[0]

    def _backward(self, loss: Tensor, clear: bool) -> None:
        for optimizer in self._optimizers() if clear else ():
            optimizer.zero_grad()
        loss.backward()
