"""Go back from a fitted config to the one that it was made from, so that its levers come off."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from mmfit.config.header import JSON_KEY, read_header
from mmfit.core.difference import edits_between
from mmfit.core.job import LoadedConfig
from mmfit.core.results import FitOptions
from mmfit.planner.staleness import training_base
from mmfit.stacks import Workers


class Unfitted(NamedTuple):
    config: LoadedConfig
    options: FitOptions
    notes: tuple[str, ...]


def unfitted(config: LoadedConfig, options: FitOptions, workers: Workers) -> Unfitted:
    """What the earlier fits were told about the recipe, and what they were forbidden, holds."""
    base, name = config, ''
    while base.path and base.files[1:]:
        header = read_header(base.path)
        if header is None or not header.fingerprint:
            break
        earlier, overrides = header.options, (*header.overrides, *base.overrides)
        options = replace(
            options,
            base_batch=options.base_batch or earlier.base_batch,
            forbidden=options.forbidden | (earlier.forbidden - options.forced),
            hook=options.hook or earlier.hook,
        )
        name, written = training_base(header, base.files[1:], workers)
        base = replace(written.edited(overrides), overrides=overrides, file_tree=written.tree)
    if not name:
        return Unfitted(config, options, ())
    # The file may have been edited by hand since, so all that it held is named.
    keys = [edit.key for edit in edits_between(config.tree, base.tree) if edit.path[0] != JSON_KEY]
    note = f'This plan starts again from {name}, without what the fitted config set'
    return Unfitted(base, options, (f'{note}: {", ".join(keys) or "nothing"}.',))
