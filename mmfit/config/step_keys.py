"""What a trace is told about a config, and warnings for what the estimate leaves out."""

from __future__ import annotations

from dataclasses import replace

from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig, Phase, Settings
from mmfit.core.results import Unfollowed

# Every other field of `Settings` reaches the trace. Hiding these lets more traces be shared.
_HOST_ONLY = ('train_workers', 'val_workers', 'persistent_workers', 'prefetch_factor', 'pin_memory')
_HARMLESS = ('find_unused_parameters', 'cudnn_benchmark')
_OF_THE_OTHER_PHASE = {
    'train': ('val_batch', 'val_amp'),
    'val': ('train_batch', 'accumulation', 'amp', 'grad_clip'),
}


def step_settings(settings: Settings, phase: Phase) -> Settings:
    """`settings` with defaults in place of what cannot change this phase's allocations."""
    blank = Settings(train_batch=1, val_batch=None)
    hidden = (*_HOST_ONLY, *_HARMLESS, *_OF_THE_OTHER_PHASE[phase])
    # Two steps keep the gradients just as a hundred do.
    settings = replace(settings, accumulation=min(settings.accumulation, 2))
    return replace(settings, **{name: getattr(blank, name) for name in hidden})


def unmodelled_features(config: LoadedConfig) -> list[str]:
    """Warnings for what changes the step so much that an estimated misfit is in doubt."""
    return [
        f'The estimate does not model {feature}, which changes the memory needed.'
        for feature in dialect_for(config).step_rewriters().values()
    ]


def unmodelled_keys(config: LoadedConfig) -> list[str]:
    """Warnings for every other key or type that is neither modelled nor known to be harmless."""
    dialect = dialect_for(config)
    named = (
        '.'.join(map(str, path)) + (f'={name}' if path[-1] == 'type' else '')
        for path, name in dialect.unmodelled()
        if name not in dialect.step_rewriters()
    )
    return [
        f'The estimate does not model {key}, which may change the memory needed.' for key in named
    ]


def unfollowed_keys(config: LoadedConfig) -> list[Unfollowed]:
    return [Unfollowed(what) for what in (*unmodelled_features(config), *unmodelled_keys(config))]
