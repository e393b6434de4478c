"""What a runner does with a model, in terms that both generations share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from torch import nn

from mmfit.core.job import Generation, LoadedConfig, Settings
from mmfit.packages import Package


@dataclass
class Steps(ABC):
    """`cfg` is the generation's own Config. The caller puts the model in train or eval mode."""

    model: Any  # without its DDP or DataParallel wrapper
    config: LoadedConfig
    settings: Settings
    optimizer: Any = None  # in mmengine, its wrapper; a mapping where the model has several

    @staticmethod  # noqa: B027
    def enter_scope(config: LoadedConfig) -> None:
        """Have the registries look types up in the config's package."""

    @staticmethod
    @abstractmethod
    def build_model(cfg: Any, package: Package) -> nn.Module: ...

    @staticmethod
    @abstractmethod
    def without_sync_bn(model: nn.Module) -> nn.Module: ...

    @abstractmethod
    def prepare_model(self) -> None:
        """Make the changes that the runner makes to a built model."""

    @abstractmethod
    def build_optimizer(self, cfg: Any) -> None: ...

    @abstractmethod
    def set_late_clock(self) -> None:
        """Tell the model that its warm-up is long over."""

    @abstractmethod
    def prepare_trial(self) -> int:
        """Set up an update at lr 0, and return how many batches lead to it.

        Without warm-up, a real update could turn the next step's loss into NaN.
        """

    @abstractmethod
    def train(self, data: Any) -> None: ...

    @abstractmethod
    def validate(self, data: Any) -> None: ...

    def state(self) -> tuple[Any, ...]:
        """Everything that the other methods may change."""
        return self.model, self.optimizer


def steps_for(generation: Generation) -> type[Steps]:
    from mmfit.runtime.engine import EngineSteps
    from mmfit.runtime.mmcv1 import Mmcv1Steps

    return Mmcv1Steps if generation == 'mmcv1' else EngineSteps
