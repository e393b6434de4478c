"""`mmfit fit`: plan, write the child config, and prove it before calling it done."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator

from mmfit.config.header import Header, Recipe
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.writer.child import render_child
from mmfit.core.atomic import drafted, publish
from mmfit.core.difference import same
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import FitOptions, FitResult
from mmfit.core.tree import REMOVE, Edit, KeyPath, Opaque, Reference, lookup, walk
from mmfit.planner.destination import check_destination, default_output
from mmfit.planner.search import plan

if TYPE_CHECKING:
    from mmfit.estimation.estimator import Estimator

_OUR_FAULT = 'Nothing was written. Please report this as a bug in mmfit, with the config.'


def fit_config(
    config: LoadedConfig,
    estimator: Estimator,
    options: FitOptions,
    *,
    output: Path | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> FitResult:
    """Write a child of `config` that fits, unless nothing fits or nothing needs to change."""
    if output is None and config.path is not None:
        output = default_output(config.path)
    if output is not None and not dry_run:
        check_destination(output, config.files, force=force)

    result = plan(config, estimator, options)
    if not result.fits:
        return result
    gpus = result.after.target.gpus
    recipe = find_recipe(config, gpus, options.base_batch)
    result = replace(result, notes=(*_gpu_count_note(recipe, gpus), *result.notes))
    if not result.changes:
        return replace(result, launch=_launch(config.path, gpus, config.overrides))

    needs = result.after.required_mib, result.before.required_mib
    header = Header(estimator.target, estimator.workload, recipe, *needs, options)
    child = render_child(config, result.changes, output or Path('fitted.py'), header)
    result = replace(
        result,
        text=child.text,
        launch=_launch(output, gpus),
        warnings=(*result.warnings, *child.warnings),
    )
    if output is None or dry_run:
        return result
    with drafted(output, child.text) as draft:
        result = _verified(result, draft, estimator)
        publish(draft, output, force=force)
    return replace(result, output=output, after=replace(result.after, config=str(output)))


def _verified(result: FitResult, draft: Path, estimator: Estimator) -> FitResult:
    """`result` with the estimate of the file as its own framework reads it."""
    planned = result.fitted
    try:
        tree = estimator.workers.load_natively(draft, planned, estimator.workload.imports)
    except MMFitError as error:
        raise MMFitError(f'The fitted config does not load: {error.cause}', _OUR_FAULT) from error
    # The whole tree is compared: that shows each edit in effect, and nothing else changed.
    for path in _differences(planned.tree, tree):
        key = Edit(path, None).key
        found, wanted = (lookup(it, *path, default='unset') for it in (tree, planned.tree))
        raise MMFitError(f'In the fitted config {key} is {found!r}, not {wanted!r}.', _OUR_FAULT)
    after = estimator.estimate(replace(planned, tree=tree))
    if not after.fits:
        raise MMFitError('The fitted config does not fit when it is read back.', _OUR_FAULT)
    return replace(result, after=after)


def _differences(wanted: Any, found: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    if isinstance(wanted, dict) and isinstance(found, dict):
        # At the top, a file also holds imports, helper objects and variables of its own.
        keys = {**wanted, **found} if path else filter(lambda key: _is_data(wanted[key]), wanted)
        for key in keys:
            if key == '_scope_' and key not in wanted:
                continue  # mmengine adds it to whatever comes from a `package::` base
            yield from _differences(wanted.get(key, REMOVE), found.get(key, REMOVE), (*path, key))
    elif isinstance(wanted, (list, tuple)) and type(wanted) is type(found):
        if len(wanted) != len(found):
            yield path
        for index, pair in enumerate(zip(wanted, found)):
            yield from _differences(*pair, (*path, index))
    elif isinstance(wanted, Opaque) and isinstance(found, Opaque):
        return  # two pickles of one object need not be equal
    elif not same(wanted, found):
        yield path


def _is_data(value: Any) -> bool:
    return not isinstance(value, (Reference, Opaque))


def _gpu_count_note(recipe: Recipe, gpus: int) -> tuple[str, ...]:
    if recipe.gpus in (None, gpus):
        return ()
    return (
        f'The recipe was written for {_count(recipe.gpus or 0)}, and this plan is for '
        f'{_count(gpus)}. To train on another number, fit again with --gpus.',
    )


def _count(gpus: int) -> str:
    return f'{gpus} GPU{"s" * (gpus != 1)}'


def _launch(path: Path | None, gpus: int, overrides: tuple[Edit, ...] = ()) -> str:
    if path is None or any(next(walk(edit.value), None) for edit in overrides):
        return ''  # --cfg-options has no syntax for a dict
    shown = str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)
    shown = f'./{shown}' if shown.startswith('-') else shown
    words = ['python', 'tools/train.py', shown]
    if gpus > 1:
        words = ['bash', 'tools/dist_train.sh', shown, str(gpus)]
    if overrides:
        words += ['--cfg-options', *(f'{edit.key}={edit.value}' for edit in overrides)]
    return shlex.join(words)
