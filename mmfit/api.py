"""The commands as Python functions."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable, Mapping, Sequence

from mmfit.arguments import make_fit_options, make_target, make_workload
from mmfit.config.header import with_recorded_workload
from mmfit.core.errors import MMFitError
from mmfit.stacks.origin import adopt_with_origin

if TYPE_CHECKING:
    from mmfit.core.job import LoadedConfig, Target, Workload
    from mmfit.core.results import Estimate, FitResult
    from mmfit.stacks import Workers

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
) -> Estimate:
    """The memory that `config`, a path or a `Config`, needs for training and validation.

    The arguments are the options of `mmfit estimate`. Raises `MMFitError` where that exits 2.
    """
    from mmfit.estimation.estimator import Estimator

    target = make_target(gpu, memory, gpus, torch, host_memory)
    workload = make_workload(image_size, objects, imports)
    with _workers(python) as workers:
        loaded = _load(workers, config, cfg_options)
        return Estimator(workers, target, _workload_of(loaded, workload)).estimate(loaded)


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
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    dry_run: bool = False,
    python: str | None = None,
) -> FitResult:
    """Make `config`, a path or a `Config`, fit the card. The input is never changed.

    The arguments are the options of `mmfit fit`. The result's `config` is the patched `Config`,
    and its `fits` is False where the command exits 1. A path gets a child file beside it; a
    `Config` gets one only with `output`.
    """
    from mmfit.estimation.estimator import Estimator
    from mmfit.planner.fit import fit_config

    target = with_card(make_target(gpu, memory, gpus, torch, host_memory))
    workload = make_workload(image_size, objects, imports)
    options = make_fit_options(batch, base_batch, with_levers, without_levers, keep_recipe, hook)
    with _workers(python) as workers:
        loaded = _load(workers, config, cfg_options)
        return fit_config(
            loaded,
            Estimator(workers, target, _workload_of(loaded, workload)),
            options,
            output=None if output is None else Path(output),
            force=force,
            dry_run=dry_run,
        )


def with_card(target: Target) -> Target:
    if target.card is None:
        raise MMFitError(
            'No card was named, and this machine shows no GPU.',
            'Pass --gpu NAME (see `mmfit gpus`) or --memory SIZE.',
        )
    return target


def _workload_of(config: LoadedConfig, given: Workload) -> Workload:
    # A Config object has no path, but knows the file that it was read from.
    return with_recorded_workload(given, next(iter(config.files), None))


def _workers(python: str | None) -> Workers:
    from mmfit.stacks import Workers

    return Workers(python, notify=lambda notice: print(notice, file=sys.stderr))


def _load(
    workers: Workers, config: Any, cfg_options: Mapping[str, Any] | Sequence[str]
) -> LoadedConfig:
    if isinstance(config, (str, os.PathLike)):
        return workers.load(config, [cfg_options] if isinstance(cfg_options, str) else cfg_options)
    if not hasattr(config, 'items'):
        raise MMFitError(
            f'A config cannot be a {type(config).__name__}.', 'Pass a path or a Config.'
        )
    if cfg_options:
        raise MMFitError(
            'cfg_options applies only to a config given as a path.',
            'Call merge_from_dict on the Config first.',
        )
    return adopt_with_origin(workers, config)
