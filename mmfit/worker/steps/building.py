"""Build a config's model quickly, with no weights loaded or downloaded."""

from __future__ import annotations

import copy
import importlib
import inspect
import logging
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator
from unittest import mock

from torch import Tensor, nn

from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import walk
from mmfit.packages import package_of
from mmfit.runtime.patching import one_rank
from mmfit.runtime.steps import steps_for
from mmfit.worker.hollow.device import LARGEST_REAL_WEIGHT, seed_everything


def build_model(cfg: Any, config: LoadedConfig) -> nn.Module:
    """The model on the CPU. Large weights hold no meaningful values."""
    cfg = copy.deepcopy(cfg)
    for _, node in walk(cfg.model):
        if node.get('pretrained') is True:  # timm and torchvision wrappers download at once
            node['pretrained'] = False
        for key in ('teacher_config', 'teacher_cfg', 'student_cfg'):
            if isinstance(node.get(key), str):
                node[key] = _find_stock_config(node[key], config.package)
    seed_everything()
    with quiet_logs(), one_rank(), _without_weights(dialect_for(config).library):
        return steps_for(config.generation).build_model(cfg, package_of(config))


def _find_stock_config(path: str, package: str) -> str:
    """Stock configs name their teachers relative to the root of the package's repository."""
    shipped = Path(sys.modules[package].__path__[0], '.mim', path)
    return str(shipped) if shipped.is_file() and not Path(path).exists() else path


@contextmanager
def quiet_logs() -> Iterator[None]:
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous)


@contextmanager
def _without_weights(library: str) -> Iterator[None]:
    loader = importlib.import_module(f'{library}.runner.checkpoint').CheckpointLoader
    with ExitStack() as stack:

        def patch(owner: Any, name: str, replacement: Any) -> None:
            stack.enter_context(mock.patch.object(owner, name, replacement))

        patch(loader, 'load_checkpoint', lambda *_, **__: {'state_dict': {}})
        for movable in (Tensor, nn.Module):
            patch(movable, 'cuda', lambda self, *_, **__: self)
        if 'transformers' in sys.modules:
            pretrained = sys.modules['transformers'].PreTrainedModel
            patch(pretrained, 'from_pretrained', classmethod(_untrained))
        for fill in ('uniform_', 'normal_', 'erfinv_'):
            patch(Tensor, fill, _skipping_large(getattr(Tensor, fill)))
        patch(nn.init, '_no_grad_trunc_normal_', _skipping_large(nn.init._no_grad_trunc_normal_))
        yield


def _untrained(model_class: Any, name: str, config: Any = None, **options: Any) -> nn.Module:
    """A Hugging Face model from its small config file alone."""
    accepted = inspect.signature(model_class.__init__).parameters
    config = config or model_class.config_class.from_pretrained(name)
    return model_class(config, **{key: options[key] for key in options if key in accepted}).eval()


def _skipping_large(fill: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def fill_if_small(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return tensor if tensor.numel() > LARGEST_REAL_WEIGHT else fill(tensor, *args, **kwargs)

    return fill_if_small
