"""Fit a config to half the memory that it needs, and check the child that is written.

python tools/benchmarks/fits.py OUT_DIR CONFIG...
"""

from __future__ import annotations

import json
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from mmfit.config.header import read_header
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Target
from mmfit.core.results import FitOptions
from mmfit.estimation.cards import find_card
from mmfit.estimation.estimator import Estimator
from mmfit.planner.fit import fit_config
from mmfit.stacks import Workers

CARD = 'v100-32gb'
FITTED = 'fitted'
FITTED_SAME = 'fitted without changing results'
NOTHING_FITS = 'nothing fits'
REFUSED = 'refused'  # no estimate could be made of the original
CRASHED = 'crashed'


def fit_to_half(path: Path, workers: Workers, out_dir: Path) -> dict[str, Any]:
    """One config's record. The costs include the first estimate, as `mmfit fit` would."""
    started = _cpu_seconds()
    record: dict[str, Any] = {'config': str(path)}
    try:
        record.update(_fit(Path(path), workers, Path(out_dir), started))
    except Exception:
        record.update(outcome=CRASHED, error=traceback.format_exc())
    record.setdefault('cpu_seconds', round(_cpu_seconds() - started, 2))
    return record


def _fit(path: Path, workers: Workers, out_dir: Path, started: float) -> dict[str, Any]:
    card = find_card(CARD)
    estimator = Estimator(workers, Target(card))
    try:
        config = workers.load(path)
        required = estimator.estimate(config).required_mib
    except MMFitError as error:
        return {'outcome': REFUSED, 'error': error.cause}

    # Only the card's size changes, which no trace depends on.
    estimator.target = Target(replace(card, memory_mib=required // 2, key=''))
    folder = out_dir / f'{config.package}-{config.generation}'
    folder.mkdir(parents=True, exist_ok=True)
    output = folder / f'{path.stem}_fit.py'
    result = fit_config(config, estimator, FitOptions(), output=output, force=True)
    record = {
        'outcome': NOTHING_FITS,
        'before_mib': required,
        'after_mib': result.after.required_mib,
        'levers': [change.lever for change in result.changes],
        'overflows': list(result.after.overflows),
        'traces': estimator.traces_made,
        'cpu_seconds': round(_cpu_seconds() - started, 2),
    }
    if result.usable:
        changed = any(change.changes_results for change in result.changes)
        record.update(outcome=FITTED if changed else FITTED_SAME, **_check(output, config, workers))
    return record


def _check(child: Path, original: LoadedConfig, workers: Workers) -> dict[str, bool]:
    """Read the child afresh, as its framework would and as `mmfit check` would."""
    try:
        loads = bool(workers.load_natively(child, original))
    except MMFitError:
        loads = False
    header = read_header(child)
    if header is None:
        return {'loads': loads, 'passes_check': False}
    estimate = Estimator(workers, header.target, header.workload).estimate(workers.load(child))
    return {'loads': loads, 'passes_check': bool(estimate.fits)}


def _cpu_seconds() -> float:
    """Of this process and its workers, living or ended."""
    me = psutil.Process()
    ended = me.cpu_times().children_user + me.cpu_times().children_system
    living = sum(sum(child.cpu_times()[:2]) for child in me.children(recursive=True))
    return time.process_time() + ended + living


def main(out_dir: str, *paths: str) -> None:
    with Workers() as workers:
        for path in paths:
            print(json.dumps(fit_to_half(Path(path), workers, Path(out_dir))), flush=True)


if __name__ == '__main__':
    main(*sys.argv[1:])
