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

import torch
from torch import Tensor, nn

from mmfit.core.job import Generation
from mmfit.core.tree import walk
from mmfit.worker.hollow.device import LARGEST_REAL_WEIGHT, seed_everything

_MMCV1_BUILDERS = {
    'mmdet': 'build_detector',
    'mmseg': 'build_segmentor',
    'mmcls': 'build_classifier',
}


def build_model(cfg: Any, package: str, generation: Generation) -> nn.Module:
    """The model on the CPU. Large weights hold no meaningful values."""
    description = copy.deepcopy(cfg.model)
    for _, node in walk(description):
        if node.get('pretrained') is True:  # timm and torchvision wrappers download at once
            node['pretrained'] = False
        if node.get('type') == 'MMSyncBN':  # needs a process group, and saves the same tensors
            node.update(type='SyncBN')
            node.pop('stats_mode', None)
        if isinstance(node.get('teacher_config'), str):
            node['teacher_config'] = _find_stock_config(node['teacher_config'], package)
    seed_everything()
    with quiet_logs(), _without_weights(generation):
        if generation == 'mmcv1':
            build = getattr(importlib.import_module(f'{package}.models'), _MMCV1_BUILDERS[package])
            outer = {key: cfg.get(key) for key in ('train_cfg', 'test_cfg') if package != 'mmcls'}
            return build(description, **outer)

        from mmengine.registry import MODELS

        if cfg.get('data_preprocessor') is not None:
            description.setdefault('data_preprocessor', copy.deepcopy(cfg.data_preprocessor))
        return MODELS.build(description)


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
def _without_weights(generation: Generation) -> Iterator[None]:
    library = 'mmcv' if generation == 'mmcv1' else 'mmengine'
    loader = importlib.import_module(f'{library}.runner.checkpoint').CheckpointLoader
    patches: list[Any] = [
        mock.patch.object(loader, 'load_checkpoint', lambda *_, **__: {'state_dict': {}}),
        mock.patch.object(Tensor, 'cuda', lambda tensor, *_, **__: tensor),
        mock.patch.object(nn.Module, 'cuda', lambda module, *_, **__: module),
    ]
    if 'transformers' in sys.modules:
        pretrained = sys.modules['transformers'].PreTrainedModel
        patches.append(mock.patch.object(pretrained, 'from_pretrained', classmethod(_untrained)))
    for owner, name in (
        (Tensor, 'uniform_'),
        (Tensor, 'normal_'),
        (Tensor, 'erfinv_'),
        (torch.nn.init, '_no_grad_trunc_normal_'),
    ):
        patches.append(mock.patch.object(owner, name, _skipping_large(getattr(owner, name))))
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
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
