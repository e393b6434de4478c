"""Build a config's model quickly, with no weights loaded or downloaded."""

from __future__ import annotations

import copy
import inspect
import itertools
import logging
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Iterator
from unittest import mock

from torch import Tensor, nn

from mmfit.config import dialect_for
from mmfit.core.errors import ModelError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Unfollowed
from mmfit.core.tree import walk
from mmfit.packages import package_of
from mmfit.runtime.patching import one_rank
from mmfit.runtime.steps import steps_for
from mmfit.worker.hollow.device import LARGEST_REAL_WEIGHT, seed_everything
from mmfit.worker.hollow.early_cuda import early_cuda
from mmfit.worker.remarks import from_building, looked_into
from mmfit.worker.steps.clip_teacher import clip_without_download
from mmfit.worker.steps.failures import PUT_IN_PLACE, where
from mmfit.worker.steps.weights import AbsentWeights, drop_absent_weights

_MOST_RETRIES = 8


def build_model(cfg: Any, config: LoadedConfig) -> nn.Module:
    """The model on the CPU. Large weights hold no meaningful values."""
    cfg = copy.deepcopy(cfg)
    for _, node in walk(cfg.model):
        if node.get('pretrained') is True:  # timm and torchvision wrappers download at once
            node['pretrained'] = False
        for key in ('teacher_config', 'teacher_cfg', 'student_cfg'):
            if isinstance(node.get(key), str):
                node[key] = _find_stock_config(node[key], config.package)
    weights = AbsentWeights()
    try:
        built = _build(cfg, config, weights)
    except Exception as error:
        failure = error
        wanted = weights.blamed_for(error)
    else:
        is_sound = weights.kept_by(built).isdisjoint(weights.pretended)
        other = None if is_sound else _admitting(cfg, config, weights)
        return built if other is None else other
    model = _admitting(cfg, config, weights)
    if model is not None:
        return model
    dropped = drop_absent_weights(cfg.model)
    wanted = wanted or next((file for file in dropped if file in str(failure)), None)
    if wanted is None:
        raise failure
    try:
        model = _build(cfg, config, AbsentWeights()) if dropped else None
    except Exception as error:
        if str(error) == str(failure) and wanted in dropped:
            raise  # so it was not about the weights
        model = None
    if model is None:
        raise ModelError(
            f'The model cannot be built without the weights in {wanted}, which may decide its '
            f'shapes: {type(failure).__name__}: {failure}{where(failure)}',
            PUT_IN_PLACE,
        ) from failure
    from_building[model].append(
        Unfollowed(
            f'The model reads {", ".join(dropped)} itself, and was built as if the config named no '
            'such file. If the weights decide its shapes or what is frozen, put the file in place.'
        )
    )
    return model


def _admitting(cfg: Any, config: LoadedConfig, first: AbsentWeights) -> nn.Module | None:
    """The model, if its code has a plan of its own for some files that it was told exist."""
    choices = [frozenset([file]) for file in first.pretended]
    for admitted in itertools.islice(choices, _MOST_RETRIES):
        weights = AbsentWeights(admitted)
        with suppress(Exception):
            model = _build(cfg, config, weights)
            if weights.kept_by(model).isdisjoint(weights.pretended):
                for file in sorted(admitted - weights.saved.keys()):  # the others are caches
                    said = (
                        f'{file} is missing, so the model was built as its code does without it. '
                        'If training has that file, put it in place.'
                    )
                    from_building[model].append(Unfollowed(said))
                return model
        more = (admitted | {file} for file in weights.pretended)
        choices += [each for each in more if each not in choices]
    return None


def _build(cfg: Any, config: LoadedConfig, weights: AbsentWeights) -> nn.Module:
    seed_everything()
    left_out = weights.left_out(dialect_for(config).library)
    with quiet_logs(), one_rank(), left_out, _without_initialising(), early_cuda():
        model = steps_for(config.generation).build_model(cfg, package_of(config))
    from_building[model] = [
        looked_into(file.name, place) for file in weights.files.values() for place in file.settle()
    ]
    return model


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
def _without_initialising() -> Iterator[None]:
    with ExitStack() as stack:

        def patch(owner: Any, name: str, replacement: Any) -> None:
            stack.enter_context(mock.patch.object(owner, name, replacement))

        stack.enter_context(clip_without_download())
        patch(nn.Module, 'cuda', lambda self, *_, **__: self)
        if 'transformers' in sys.modules:
            pretrained = sys.modules['transformers'].PreTrainedModel
            patch(pretrained, 'from_pretrained', classmethod(_untrained))
        if 'e2cnn.nn.init' in sys.modules:  # it works out each weight's variance in Python
            patch(sys.modules['e2cnn.nn.init'], 'generalized_he_init', lambda *_, **__: None)
            # Models share its bases, which an earlier trace has moved to the stand-in GPU.
            bases = sys.modules['e2cnn.nn.modules.r2_conv.basisexpansion_singleblock']
            patch(bases, '_stored_filters', {})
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
