"""Building and stepping as mmengine's Runner does."""

from __future__ import annotations

import copy
from typing import Any, ContextManager

from torch import nn

from mmfit.config import dialect_for
from mmfit.config.native import to_native
from mmfit.core.job import LoadedConfig
from mmfit.packages import Package, package_of
from mmfit.runtime.steps import Steps
from mmfit.runtime.trained_model import LATE_CLOCK


class EngineSteps(Steps):
    @staticmethod
    def enter_scope(config: LoadedConfig) -> None:
        from mmengine.registry import DefaultScope

        scope = config.tree.get('default_scope')
        if not scope or scope in package_of(config).other_names:
            scope = config.package
        current = DefaultScope.get_current_instance()
        if current is None or current.scope_name != scope:
            # The newest instance is the current one, so each switch needs a new name.
            DefaultScope.get_instance(f'mmfit-{len(DefaultScope._instance_dict)}', scope_name=scope)

    @staticmethod
    def build_model(cfg: Any, package: Package | None = None) -> nn.Module:
        from mmengine.registry import MODELS

        description = copy.deepcopy(cfg.model)  # builders take their configs apart
        for key in (package.preprocessor_key if package else '', 'data_preprocessor'):
            if cfg.get(key) is not None:
                description.setdefault('data_preprocessor', copy.deepcopy(cfg[key]))
        return MODELS.build(description)

    @staticmethod
    def without_sync_bn(model: nn.Module) -> nn.Module:
        from mmengine.model import revert_sync_batchnorm

        return revert_sync_batchnorm(model)

    def prepare_model(self) -> None:
        names = dialect_for(self.config).checkpointed_modules()
        if names:
            from mmengine.runner.activation_checkpointing import turn_on_activation_checkpointing

            turn_on_activation_checkpointing(self.model, names)

    def build_optimizer(self, cfg: Any) -> None:
        from mmengine.optim import build_optim_wrapper

        self.optimizer = build_optim_wrapper(self.model, copy.deepcopy(cfg['optim_wrapper']))

    def set_late_clock(self) -> None:
        _message_hub().update_info_dict(LATE_CLOCK)

    def prepare_trial(self) -> int:
        # The second batch meets the gradients that the first left; later ones add nothing.
        batches = min(self.settings.accumulation, 2)
        several = hasattr(self.optimizer, 'optim_wrappers')
        for wrapper in self.optimizer.values() if several else [self.optimizer]:
            for group in wrapper.optimizer.param_groups:
                group['lr'] = 0.0
            wrapper._accumulative_counts, wrapper._inner_count, wrapper._max_counts = batches, 0, -1
            if hasattr(wrapper, 'loss_scaler'):
                # The usual first scale overflows, and a skipped update allocates no state.
                scaler = wrapper.loss_scaler
                wrapper.loss_scaler = type(scaler)(init_scale=1.0, enabled=scaler.is_enabled())
        return batches

    def train(self, data: Any) -> None:
        # Through the class, so that a compiled step is not compiled for this batch.
        type(self.model).train_step(self.model, data, self.optimizer)

    def validate(self, data: Any) -> None:
        with self._validation_precision():
            if self.settings.tests:
                self._tested_model().test_step(data)
            else:
                self.model.val_step(data)

    def state(self) -> tuple[Any, ...]:
        return (*super().state(), _message_hub())

    def _tested_model(self) -> Any:
        from mmengine.registry import MODELS

        if not self.settings.tta_model:
            return self.model
        description = to_native({'tta_model': self.settings.tta_model}, 'mmengine').tta_model
        return MODELS.build({**description, 'module': self.model})

    def _validation_precision(self) -> ContextManager[Any]:
        from mmengine.runner.amp import autocast

        return autocast(enabled=self.settings.val_amp)


def _message_hub() -> Any:
    from mmengine.logging import MessageHub

    return MessageHub.get_current_instance()
