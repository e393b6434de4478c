"""`fit --hook`. It saves nothing, but it is written and verified like any lever."""

from __future__ import annotations

from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Change
from mmfit.levers.base import Option


def hook_options(config: LoadedConfig) -> list[Option]:
    """One option, or none where the config has the hook."""
    dialect = dialect_for(config)
    hook = {'type': dialect.component('mmfit.hooks', 'MMFitHook')}
    edits = dialect.add_import('mmfit.hooks')
    edits += dialect_for(config.edited(edits)).add_hook('mmfit', hook)
    why = 'check memory before the first iteration and watch it after. Needs mmfit installed.'
    return [Option(Change('hook', edits, why))] if edits else []
