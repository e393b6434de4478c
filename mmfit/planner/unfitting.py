"""Go back from a fitted config to the one that it was made from, so that its levers come off."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, Sequence

from mmfit.config.fingerprint import own_digest
from mmfit.config.header import JSON_KEY, Header, headers_along, read_header
from mmfit.config.recipe.finding import find_recipe, written_values
from mmfit.core.difference import edits_between, unscoped
from mmfit.core.job import LoadedConfig
from mmfit.core.results import FitOptions
from mmfit.levers.batch import earlier_choice_of_lr
from mmfit.planner.staleness import training_base
from mmfit.stacks import Workers


class Unfitted(NamedTuple):
    config: LoadedConfig
    options: FitOptions
    notes: tuple[str, ...]


def unfitted(config: LoadedConfig, options: FitOptions, gpus: int, workers: Workers) -> Unfitted:
    """The recipe stays, and so does what the earlier fits were forbidden."""
    for _, fit in headers_along(config.files):
        options = _with_earlier(options, fit.options)
    base, notes = config, []
    while base.path and base.files[1:]:
        header = read_header(base.path)
        if header is None or not header.fingerprint:
            break
        name, written = training_base(header, base.files[1:], workers)
        overrides = (*header.overrides, *base.overrides)
        earlier = replace(written.edited(overrides), overrides=overrides, file_tree=written.tree)
        edits = edits_between(*(unscoped(it.tree, header.package_base) for it in (earlier, base)))
        keys = [edit.key for edit in edits if not edit.key.startswith(JSON_KEY)]
        if _is_edited(base, keys, header):
            break
        # An older header does not show whether one of these was edited.
        dropped = 'the earlier levers' if header.as_written else ', '.join(keys) or 'any change'
        base, notes = earlier, [f'This plan starts again from {name}, without {dropped}.']
    for path, _ in list(headers_along(base.files))[:1]:
        notes.append(f'The levers of {path.name} stay on, as it was edited or is inherited from.')
    total = find_recipe(config, gpus, options.base_batch).total_batch
    if find_recipe(base, gpus, options.base_batch).total_batch != total:
        options = replace(options, base_batch=total)
    return Unfitted(base, options, tuple(notes))


def _with_earlier(options: FitOptions, earlier: FitOptions) -> FitOptions:
    forced = options.forced | earlier_choice_of_lr(options, earlier)
    return replace(
        options,
        forced=forced,
        forbidden=options.forbidden | (earlier.forbidden - forced),
        keep_recipe=options.keep_recipe or (earlier.keep_recipe and not options.forced),
        hook=options.hook or earlier.hook,
    )


def _is_edited(child: LoadedConfig, keys: Sequence[str], header: Header) -> bool:
    """Whether it sets more `keys` than the fit wrote, or has other values there."""

    def was_written(key: str) -> bool:
        pairs = ((f'{key}.', f'{known}.') for known in (*header.fingerprint, 'work_dir'))
        return any(own.startswith(known) or known.startswith(own) for own, known in pairs)

    on_disk = replace(child, tree=child.file_tree or child.tree)
    has_its_values = header.as_written in ('', own_digest(on_disk, header.fingerprint))
    is_as_fitted = has_its_values and header.written == written_values(on_disk)
    return not (is_as_fitted and all(map(was_written, keys)))
