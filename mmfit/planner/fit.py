"""`mmfit fit`: plan, write the child config, and prove it before calling it done."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from mmfit.config.header import Header, Recipe
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.writer.child import render_child
from mmfit.core.atomic import drafted, publish
from mmfit.core.difference import differences
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import FitOptions, FitResult
from mmfit.core.tree import REMOVE, Edit, Opaque, Reference, Tree, walk
from mmfit.estimation.estimator import Estimator
from mmfit.packages import package_of
from mmfit.planner.destination import check_destination, default_output
from mmfit.planner.search import plan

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
        return replace(result, launch=_launch(config, config.path, gpus, config.overrides))

    needs = result.after.required_mib, result.before.required_mib
    # A measured context holds for one torch, and `check` needs both where there is no record.
    target = result.after.target if result.after.target.context_mib else estimator.target
    header = Header(target, estimator.workload, recipe, *needs, options)
    child = render_child(config, result.changes, output or Path('fitted.py'), header)
    result = replace(
        result,
        text=child.text,
        launch=_launch(config, output, gpus),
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
    _check_read_back(planned.tree, tree)
    after = estimator.estimate(replace(planned, tree=tree))
    if not after.fits:
        raise MMFitError('The fitted config does not fit when it is read back.', _OUR_FAULT)
    return replace(result, after=after)


def _check_read_back(planned: Tree, loaded: Tree) -> None:
    """The whole tree is compared: that shows each edit in effect, and nothing else changed."""
    # At the top, a file also holds imports, helper objects and variables of its own.
    keys = [key for key, value in planned.items() if not isinstance(value, (Reference, Opaque))]
    loaded, planned = ({key: tree.get(key, REMOVE) for key in keys} for tree in (loaded, planned))
    for path, found, wanted in differences(loaded, planned, _same_shape):
        if path[-1] == '_scope_' and wanted is REMOVE:
            continue  # mmengine adds it to whatever comes from a `package::` base
        if isinstance(found, Opaque) and isinstance(wanted, Opaque):
            continue  # two pickles of one object need not be equal
        key = Edit(path, None).key
        found, wanted = ('unset' if value is REMOVE else value for value in (found, wanted))
        raise MMFitError(f'In the fitted config {key} is {found!r}, not {wanted!r}.', _OUR_FAULT)


def _same_shape(first: Sequence[object], second: Sequence[object]) -> bool:
    return type(first) is type(second) and len(first) == len(second)


def _gpu_count_note(recipe: Recipe, gpus: int) -> tuple[str, ...]:
    if recipe.gpus in (None, gpus):
        return ()
    return (
        f'The recipe was written for {_count(recipe.gpus or 0)}, and this plan is for '
        f'{_count(gpus)}. To train on another number, fit again with --gpus.',
    )


def _count(gpus: int) -> str:
    return f'{gpus} GPU{"s" * (gpus != 1)}'


def _launch(
    config: LoadedConfig, path: Path | None, gpus: int, overrides: tuple[Edit, ...] = ()
) -> str:
    if path is None or any(next(walk(edit.value), None) for edit in overrides):
        return ''  # --cfg-options has no syntax for a dict
    shown = str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)
    shown = f'./{shown}' if shown.startswith('-') else shown
    package = package_of(config)
    words = ['python', package.train_script, shown]
    if gpus > 1:
        words = ['bash', package.distributed_script, shown, str(gpus)]
    if overrides:
        words += ['--cfg-options', *(f'{edit.key}={edit.value}' for edit in overrides)]
    return shlex.join(words)
