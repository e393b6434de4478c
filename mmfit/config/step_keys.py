"""What a trace is told about a config, and warnings for what the estimate leaves out."""

from __future__ import annotations

from dataclasses import replace

from mmfit.config import dialect_for
from mmfit.config.dialects.keys import effect_of, spelled
from mmfit.core.job import LoadedConfig, Phase, Settings
from mmfit.core.results import Unfollowed
from mmfit.core.tree import KeyPath

# Every other field of `Settings` reaches the trace. Hiding these lets more traces be shared.
_HOST_ONLY = ('train_workers', 'val_workers', 'persistent_workers', 'prefetch_factor', 'pin_memory')
_HARMLESS = ('find_unused_parameters', 'cudnn_benchmark')
_OF_THE_OTHER_PHASE = {
    'train': ('val_batch', 'val_amp'),
    'val': ('train_batch', 'accumulation', 'amp', 'grad_clip', 'bucket_view'),
}


def step_settings(settings: Settings, phase: Phase) -> Settings:
    """`settings` with defaults in place of what cannot change this phase's allocations."""
    blank = Settings(train_batch=1, val_batch=None)
    hidden = (*_HOST_ONLY, *_HARMLESS, *_OF_THE_OTHER_PHASE[phase])
    # Two steps keep the gradients just as a hundred do.
    settings = replace(settings, accumulation=min(settings.accumulation, 2))
    return replace(settings, **{name: getattr(blank, name) for name in hidden})


def unfollowed_keys(config: LoadedConfig) -> list[Unfollowed]:
    """Each feature and key that is not modelled. Unknown hooks are in the training trace's list."""
    dialect = dialect_for(config)
    rewriters = dialect.step_rewriters()
    hooks = [(*path, 'type') for path, _ in dialect.unknown_hooks()]
    features = (Unfollowed(_feature(rewriters[name]), *effect_of((), name)) for name in rewriters)
    keys = (
        Unfollowed(_key(path, name), *effect_of(path, name))
        for path, name in dialect.unmodelled()
        if name not in rewriters and path not in hooks
    )
    return [*features, *keys]


def unfollowed_in_testing(tested: LoadedConfig) -> list[Unfollowed]:
    """Of a config from `Dialect.tested`, which has its test keys under validation's names."""
    found = unfollowed_keys(tested)
    return [replace(each, what=each.what.replace('val_', 'test_')) for each in found]


def unmodelled_features(config: LoadedConfig) -> list[str]:
    """Warnings for what changes the step so much that an estimated misfit is in doubt."""
    return list(map(_feature, dialect_for(config).step_rewriters().values()))


def _feature(description: str) -> str:
    return f'The estimate does not model {description}, which changes the memory needed.'


def _key(path: KeyPath, name: str) -> str:
    key = spelled(path, name)
    return f'The estimate does not model {key}, which may change the memory needed.'
