"""The commands as Python functions."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping, Sequence

from mmfit import stacks
from mmfit.arguments import make_fit_options, make_target, make_workload
from mmfit.config.header import with_recorded_workload
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Target, Workload
from mmfit.core.results import Estimate, FitResult
from mmfit.estimation.estimator import Estimator

__all__ = ['estimate', 'fit', 'make_target']


def estimate(
    config: Any,
    *,
    gpu: str | None = None,
    memory: str | None = None,
    gpus: int = 1,
    torch: str | None = None,
    host_memory: str | None = None,
    cfg_options: Mapping[str, Any] | Sequence[str] = (),
    image_size: str | tuple[int, int] | None = None,
    objects: int | None = None,
    imports: str | Iterable[str] = (),
    python: str | None = None,
    test: bool = False,
    tta: bool = False,
) -> Estimate:
    """The memory that `config`, a path or a `Config`, needs to train, or with `test` to test.

    The arguments are the options of `mmfit estimate`. Raises `MMFitError` where that exits 2.
    """
    target = make_target(gpu, memory, gpus, torch, host_memory)
    workload = make_workload(image_size, objects, imports, test=test, tta=tta)
    with stacks.Workers(python, notify=_notify) as workers:
        loaded, estimator = load_job(workers, config, cfg_options, target, workload)
        return estimator.estimate(loaded)


def fit(
    config: Any,
    *,
    gpu: str | None = None,
    memory: str | None = None,
    gpus: int = 1,
    torch: str | None = None,
    host_memory: str | None = None,
    cfg_options: Mapping[str, Any] | Sequence[str] = (),
    image_size: str | tuple[int, int] | None = None,
    objects: int | None = None,
    imports: str | Iterable[str] = (),
    batch: int | None = None,
    base_batch: int | None = None,
    with_levers: str | Iterable[str] = (),
    without_levers: str | Iterable[str] = (),
    keep_recipe: bool = False,
    hook: bool = False,
    allow_tight: bool = False,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    dry_run: bool = False,
    python: str | None = None,
    test: bool = False,
    tta: bool = False,
) -> FitResult:
    """Make `config`, a path or a `Config`, fit the card. The input is never changed.

    The arguments are the options of `mmfit fit`. The result's `config` is the patched `Config`,
    and its `usable` is False where the command exits 1. A path gets a child file beside it; a
    `Config` gets one only with `output`.
    """
    from mmfit.planner.fit import fit_config  # an estimate starts sooner without the levers

    target = make_target(gpu, memory, gpus, torch, host_memory, needs_card=True)
    workload = make_workload(image_size, objects, imports, test=test, tta=tta)
    options = make_fit_options(
        batch, base_batch, with_levers, without_levers, keep_recipe, hook, allow_tight
    )
    with stacks.Workers(python, notify=_notify) as workers:
        loaded, estimator = load_job(workers, config, cfg_options, target, workload)
        path = None if output is None else Path(output)
        return fit_config(
            loaded, estimator, options, output=path, force=force, dry_run=dry_run, new_run=True
        )


def load_job(
    workers: stacks.Workers,
    config: Any,
    cfg_options: Mapping[str, Any] | Sequence[str],
    target: Target,
    workload: Workload,
    progress: Callable[[str], None] | None = None,
) -> tuple[LoadedConfig, Estimator]:
    """The config, and an estimator that knows what its headers record of the data."""
    if isinstance(config, (str, os.PathLike)):
        loaded = workers.load(config, cfg_options)
    elif not hasattr(config, 'items'):
        raise MMFitError(
            f'A config cannot be a {type(config).__name__}.', 'Pass a path or a Config.'
        )
    elif cfg_options:
        raise MMFitError(
            'cfg_options applies only to a config given as a path.',
            'Call merge_from_dict on the Config first.',
        )
    else:
        loaded = workers.adopt_with_origin(config)
    workload = with_recorded_workload(workload, loaded.files, loaded.overrides)
    return loaded, Estimator(workers, target, workload, progress)


def _notify(notice: str) -> None:
    print(notice, file=sys.stderr)
