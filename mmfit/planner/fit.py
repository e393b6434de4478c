"""`mmfit fit`: plan, write the child config, and prove it before calling it done."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mmfit.config import dialect_for
from mmfit.config.header import NO_RECIPE, Header, Recipe, read_any_header
from mmfit.config.writer.child import render_child
from mmfit.config.writer.work_dir import own_work_dir
from mmfit.core.atomic import drafted, publish
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Phase
from mmfit.core.results import FitOptions, FitResult
from mmfit.data import datasets_to_record
from mmfit.data.surveyed import Surveyed
from mmfit.estimation.estimator import Estimator
from mmfit.levers.base import Situation
from mmfit.levers.batch import recipe_to_keep
from mmfit.planner.destination import check_destination, default_output
from mmfit.planner.forecast import NOTICEABLE
from mmfit.planner.launch import allocator_setting, launch_command
from mmfit.planner.read_back import verified
from mmfit.planner.search import plan
from mmfit.planner.unfitting import unfitted


def fit_config(
    config: LoadedConfig,
    estimator: Estimator,
    options: FitOptions,
    *,
    output: Path | None = None,
    force: bool = False,
    dry_run: bool = False,
    new_run: bool = False,
) -> FitResult:
    """Write a child of `config` that fits, unless nothing fits or nothing needs to change.

    The child of a `new_run` gets a work_dir of its own; any other goes on in its original's.
    """
    testing = estimator.workload.test
    if output is None and config.path is not None:
        output = default_output(config.path, testing)
    if output is not None and not dry_run:
        check_destination(output, config.files, force=force)
    replaced = _earlier_fit(output) if force and output else None
    if replaced and replaced.workload.recorded and replaced.workload.test == testing:
        # A refit where the dataset is absent must not forget what the first fit read from it.
        known = replace(estimator.workload, recorded=replaced.workload.recorded)
        estimator = Estimator(
            estimator.workers, estimator.target, known, estimator.progress, estimator.tells_time
        )

    notes: tuple[str, ...] = ()
    if options.fastest:
        config, options, notes = unfitted(config, options, estimator.target.gpus, estimator.workers)
    result = plan(config, estimator, options)
    result = replace(result, notes=(*notes, *result.notes))
    if not result.usable:
        return result
    gpus = result.after.target.gpus
    situation = Situation(config, result.before, estimator)
    recipe = NO_RECIPE if testing else recipe_to_keep(situation, options)
    result = replace(result, notes=(*_gpu_count_note(recipe, gpus), *result.notes))
    # An earlier child is replaced even by one that changes nothing, or its old edits would stay.
    if not result.changes and not replaced:
        launch = launch_command(config, config.path, gpus, config.overrides, estimator.workload)
        gain = _gain_of_fastest(config, estimator, options, result) if new_run else ()
        launch = launch and allocator_setting(result.after) + launch
        return replace(result, launch=launch, notes=(*result.notes, *gain))

    changes = result.changes
    folder = own_work_dir(config, output) if new_run and output and not testing else None
    if folder:
        changes += (folder,) * bool(folder.edits)
        notes = (*result.notes, f'{folder.lever}: {folder.why}')
        result = replace(result, fitted=result.fitted.edited(folder.edits), notes=notes)
    needs = result.after.required_mib, result.before.required_mib
    # A measured context holds for one torch, and `check` needs both where there is no record.
    target = result.after.target if result.after.target.context_mib else estimator.target
    run = dialect_for(config).tested(estimator.workload.tta) if testing else config
    recorded = datasets_to_record(run, estimator.workload, _surveyed(config, estimator, result))
    workload = replace(estimator.workload, recorded=recorded)
    header = Header(target, workload, recipe, *needs, _repeatable(options, result))
    child = render_child(config, changes, output or Path('fitted.py'), header)
    launch = launch_command(config, output, gpus, workload=workload)
    result = replace(
        result,
        text=child.text,
        launch=launch and allocator_setting(result.after) + launch,
        warnings=(*result.warnings, *child.warnings),
    )
    if output is None or dry_run:
        return result
    with drafted(output, child.text) as draft:
        result = verified(result, config, draft, estimator)
        publish(draft, output, force=force)
    return replace(result, output=output, after=replace(result.after, config=str(output)))


def _surveyed(
    config: LoadedConfig, estimator: Estimator, result: FitResult
) -> dict[Phase, Surveyed | None]:
    """What real samples showed. A record for testing is kept as one for validation."""
    return {
        'train' if phase == 'train' else 'val': estimator.traces(config, phase)[0].surveyed
        for phase in result.before.phases
    }


def _gain_of_fastest(
    config: LoadedConfig, estimator: Estimator, options: FitOptions, result: FitResult
) -> tuple[str, ...]:
    now = result.after.time
    if options.fastest or now is None:
        return ()
    with suppress(MMFitError):
        wishes = replace(options, fastest=True)
        base, wishes, _ = unfitted(config, wishes, estimator.target.gpus, estimator.workers)
        fastest = plan(base, estimator, wishes)
        then = fastest.after.time if fastest.usable else None
        saved = 1 - now.samples_per_s / then.samples_per_s if then else 0
        if saved > 2 * NOTICEABLE:
            return (f'--fastest would save about {5 * round(20 * saved)}% of the time.',)
    return ()


def _repeatable(options: FitOptions, result: FitResult) -> FitOptions:
    """No flag says that a job ran short, so the levers that this justified count as forced."""
    spent = {change.lever for change in result.changes if change.changes_results}
    forced = options.forced | spent if options.ran_short else options.forced
    return replace(options, forced=forced, ran_short=frozenset())


def _earlier_fit(output: Path) -> Header | None:
    with suppress(MMFitError):  # a damaged header is mended by writing the file again
        return read_any_header(output) if output.is_file() else None
    return None


def _gpu_count_note(recipe: Recipe, gpus: int) -> tuple[str, ...]:
    if recipe.gpus in (None, gpus):
        return ()
    return (
        f'The recipe was written for {_count(recipe.gpus or 0)}, and this plan is for '
        f'{_count(gpus)}. To train on another number, fit again with --gpus.',
    )


def _count(gpus: int) -> str:
    return f'{gpus} GPU{"s" * (gpus != 1)}'
