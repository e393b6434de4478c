"""One trial training or validation step in each generation. Use them only inside a sandbox."""

from __future__ import annotations

import copy
from typing import Any, Iterable, Protocol

import torch
from torch import nn

from mmfit.core.job import Settings


class Steps(Protocol):
    model: nn.Module  # without its DDP or DataParallel wrapper
    state: tuple[Any, ...]  # everything that a step may change

    def train(self, data: Any, settings: Settings) -> None:
        """Run up to and including one optimizer update."""

    def val(self, data: Any, settings: Settings) -> None: ...


class EngineSteps:
    def __init__(self, model: nn.Module, optim_wrapper: Any, hub: Any) -> None:
        self.model: Any = model
        self.state: tuple[Any, ...] = (model, optim_wrapper, hub)
        self._wrapper = optim_wrapper
        self._hub = hub

    def train(self, data: Any, settings: Settings) -> None:
        # The second pass meets the gradients that the first left; later ones add nothing.
        passes = min(settings.accumulation, 2)
        several = hasattr(self._wrapper, 'optim_wrappers')
        for wrapper in self._wrapper.values() if several else [self._wrapper]:
            _stand_still([wrapper.optimizer])
            wrapper._accumulative_counts, wrapper._inner_count, wrapper._max_counts = passes, 0, -1
            if hasattr(wrapper, 'loss_scaler'):
                # The usual first scale overflows, and a skipped update allocates no state.
                wrapper.loss_scaler = type(wrapper.loss_scaler)(init_scale=1.0)
        self._tell_the_time()
        self.model.train()
        for _ in range(passes):
            # Through the class, so that a compiled step is not compiled for this batch.
            type(self.model).train_step(self.model, copy.deepcopy(data), self._wrapper)

    def val(self, data: Any, settings: Settings) -> None:
        from mmengine.runner.amp import autocast

        self._tell_the_time()
        self.model.eval()
        with torch.no_grad(), autocast(enabled=settings.val_amp):
            self.model.val_step(copy.deepcopy(data))

    def _tell_the_time(self) -> None:
        """Some heads read these, and the hook that writes them has not run yet."""
        for key, value in {'epoch': 0, 'iter': 0, 'max_epochs': 1, 'max_iters': 1}.items():
            if key not in self._hub.runtime_info:
                self._hub.update_info(key, value)


class LegacySteps:
    def __init__(self, model: nn.Module, optimizer: Any) -> None:
        self.model = model
        self.state: tuple[Any, ...] = (model, optimizer)
        self._optimizer = optimizer

    def train(self, data: Any, settings: Settings) -> None:
        several = isinstance(self._optimizer, dict)
        optimizers = list(self._optimizer.values()) if several else [self._optimizer]
        _stand_still(optimizers)
        self.model.train()
        # As in OptimizerHook, the last step's gradients live through the forward pass.
        loss = self._scattering().train_step(copy.deepcopy(data), self._optimizer)['loss']
        if settings.accumulation == 1:
            for optimizer in optimizers:
                optimizer.zero_grad()
        loss.backward()
        if settings.grad_clip:
            nn.utils.clip_grad_norm_(self.model.parameters(), **settings.grad_clip)
        for optimizer in optimizers:
            optimizer.step()

    def val(self, data: Any, settings: Settings) -> None:
        packages = {kind.__module__.partition('.')[0] for kind in type(self.model).__mro__}
        options = {'rescale': True} if 'mmdet' in packages else {}
        self.model.eval()
        with torch.no_grad():
            self._scattering()(return_loss=False, **options, **copy.deepcopy(data))

    def _scattering(self) -> Any:
        from mmcv.parallel import MMDataParallel

        device = next(self.model.parameters()).device
        return MMDataParallel(self.model, [device.index] if device.type == 'cuda' else None)


def _stand_still(optimizers: Iterable[Any]) -> None:
    """Without warm-up, a real update could turn the next trial step's loss into NaN."""
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group['lr'] = 0.0
