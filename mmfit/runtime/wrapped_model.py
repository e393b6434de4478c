"""Build an mmcv 1.x model inside the wrapper that its fork's train script gives it."""

from __future__ import annotations

import copy
import importlib
from typing import Any, Callable

from mmfit.config.model_wrappers import ADAPTATION_KEY, WHOLE_MODEL, wrapper_key
from mmfit.core.cache_folder import cache_dir


def build_wrapped(cfg: Any, package: str, build: Callable[..., Any], **outer: Any) -> Any:
    """`build` is the package's own builder, and `outer` what the train script passes to it."""
    key = wrapper_key({name: cfg[name] for name in cfg})
    description = cfg.model
    if key == ADAPTATION_KEY:
        builders = importlib.import_module(f'{package}.models.builder')
        if hasattr(builders, 'build_train_model'):
            cfg = copy.deepcopy(cfg)
            if cfg.model.get('train_cfg') is not None:  # where the first step draws its pictures
                cfg.model.train_cfg.work_dir = str(cache_dir() / 'scratch')
            return builders.build_train_model(cfg, **outer)
    elif key:
        items = cfg[key].items()
        description = type(cfg[key])({k: cfg.model if v == WHOLE_MODEL else v for k, v in items})
    return build(copy.deepcopy(description), **outer)
