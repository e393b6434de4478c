"""The commands as Python functions."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

from mmfit import stacks
from mmfit.arguments import make_batch, make_fit_options, make_prices, make_target, make_workload
from mmfit.config import dialect_for
from mmfit.config.header import with_recorded_workload
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Target, Workload
from mmfit.core.results import Comparison, Estimate, FitResult
from mmfit.estimation.estimator import Estimator

__all__ = ['compare', 'estimate', 'fit', 'make_target']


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
    batch: int | None = None,
) -> Estimate:
    """The memory that `config`, a path or a `Config`, needs to train, or with `test` to test.

    The arguments are the options of `mmfit estimate`. Raises `MMFitError` where that exits 2.
    """
    target = make_target(gpu, memory, gpus, torch, host_memory)
    workload = make_workload(image_size, objects, imports, test=test, tta=tta)
    size = make_batch(batch)
    with stacks.Workers(python, notify=_notify) as workers:
        loaded, estimator = load_job(workers, config, cfg_options, target, workload)
        return estimator.estimate(at_batch(loaded, size, workload))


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
    batch: int | str | None = None,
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
    fastest: bool = False,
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
        batch, base_batch, with_levers, without_levers, keep_recipe, hook, allow_tight, fastest
    )
    with stacks.Workers(python, notify=_notify) as workers:
        loaded, estimator = load_job(workers, config, cfg_options, target, workload)
        path = None if output is None else Path(output)
        return fit_config(
            loaded, estimator, options, output=path, force=force, dry_run=dry_run, new_run=True
        )


def compare(
    configs: Any,
    *,
    gpu: str | Iterable[str],
    gpus: int = 1,
    price: Mapping[str, float] | Iterable[str] = (),
    torch: str | None = None,
    host_memory: str | None = None,
    cfg_options: Mapping[str, Any] | Sequence[str] = (),
    image_size: str | tuple[int, int] | None = None,
    objects: int | None = None,
    imports: str | Iterable[str] = (),
    python: str | None = None,
) -> list[Comparison]:
    """A row for each of `configs` on each card in `gpu`, as `mmfit compare` prints them.

    `price` maps cards to what one costs for an hour. Nothing is written.
    """
    from mmfit.report.comparison import ComparisonRows

    names = [gpu] if isinstance(gpu, str) else list(gpu)
    targets = [make_target(name, None, gpus, torch, host_memory) for name in names]
    prices = make_prices(price, targets)
    workload = make_workload(image_size, objects, imports)
    listed = configs if isinstance(configs, (list, tuple)) else [configs]
    with stacks.Workers(python, notify=_notify) as workers:
        return ComparisonRows(compare_jobs(workers, listed, cfg_options, targets, workload, prices))


def compare_jobs(
    workers: stacks.Workers,
    configs: Sequence[Any],
    cfg_options: Mapping[str, Any] | Sequence[str],
    targets: Sequence[Target],
    workload: Workload,
    prices: Mapping[str, float],
    progress: Callable[[str], None] | None = None,
) -> Iterator[Comparison]:
    """A config that fails gets rows that say why, and the others go on."""
    from mmfit.planner.comparison import compare_on

    for config in configs:
        name = os.fspath(config) if isinstance(config, (str, os.PathLike)) else '<config>'
        for target in targets:
            assert target.card is not None
            try:
                job = load_job(workers, config, cfg_options, target, workload, progress)
                yield compare_on(name, *job, prices.get(target.card.key))
            except MMFitError as error:
                yield Comparison(name, target.card, error=str(error))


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


def at_batch(config: LoadedConfig, batch: int | None, workload: Workload) -> LoadedConfig:
    if batch is None:
        return config
    dialect = dialect_for(config)
    if workload.test:
        return config.edited(dialect.val_batch(batch, 'test'))
    if dialect.batch_refusal(batch):
        raise MMFitError(
            f'This config cannot train at batch {batch}: {dialect.batch_refusal(batch)}.',
            'Choose a larger --batch.',
        )
    return config.edited(dialect.batch(batch))


def _notify(notice: str) -> None:
    print(notice, file=sys.stderr)
