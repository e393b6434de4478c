"""Name the hooks that a trace does not run and that could change the step."""

from __future__ import annotations

import importlib
from typing import Any, Callable, Iterator

from torch import nn

from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Unfollowed
from mmfit.core.tree import lookup, type_name
from mmfit.worker.steps.hook_source import HookSource

_OF_TRAINED_WEIGHTS = ('activations', 'backward', 'gradients', 'optimizer')


def unfollowed_hooks(
    config: LoadedConfig, cfg: Any, thawing_mib: Callable[[], int | None], testing: bool = False
) -> Iterator[Unfollowed]:
    """`thawing_mib` is what training every weight would add. It costs another trace."""
    dialect = dialect_for(config)
    for path, hook in dialect.unknown_hooks():
        name = type_name(hook)
        found = _hook_class(lookup(dict(cfg.items()), *path), config)
        if found is None:
            yield Unfollowed(
                f'The hook {name} is not registered here, so what it does to memory is unknown. '
                'List its module in custom_imports, or pass --import.'
            )
            continue
        # A modelled hook's effect goes by its type's name, which only an EMA's subclass keeps.
        averages = [each for each in dialect.keys.known_hooks if 'EMA' in each and 'EMA' in name]
        try:
            source = HookSource(found, [*dialect.keys.harmless_hooks.split(), *averages], testing)
        except (OSError, SyntaxError):
            yield Unfollowed(f'The hook {name} has no source to read, and was not followed.')
            continue
        spares = _OF_TRAINED_WEIGHTS if source.freezes else ()
        if source.only_freezes_or_thaws:
            what = f'The hook {name} can freeze or unfreeze weights, which was not followed.'
            yield Unfollowed(what, thawing_mib(), spares)
        elif source.reaches:
            what = f'The hook {name} uses {" and ".join(source.reaches)}, which was not followed.'
            yield Unfollowed(what, None, spares)


def thaw(model: Any) -> None:
    """Train every weight and layer, whatever the model's own `train` would freeze again."""

    def train(mode: bool = True) -> nn.Module:
        for module in model.modules():
            module.training = mode
            if isinstance(vars(module).get('frozen_stages'), int):
                module.frozen_stages = -1
        for weight in model.parameters():
            weight.requires_grad_(weight.is_floating_point())
        return model

    model.train = train
    train()


def _hook_class(hook: Any, config: LoadedConfig) -> type | None:
    kind = hook['type']
    if isinstance(kind, str) and config.generation == 'mmcv1':
        kind = importlib.import_module('mmcv.runner').HOOKS.get(kind)
    elif isinstance(kind, str):
        hooks = importlib.import_module('mmengine.registry').HOOKS
        try:
            with hooks.switch_scope_and_registry(hook.get('_scope_')) as registry:
                kind = registry.get(kind)
        except (ImportError, RuntimeError):  # its scope is a package that the worker lacks
            return None
    return kind if isinstance(kind, type) else None
