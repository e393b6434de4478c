"""mmfit check"""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator

import click

from mmfit.arguments import completed_target, make_target, make_workload
from mmfit.cli import options
from mmfit.cli.output import as_error, print_json, working
from mmfit.config.header import headers_along, read_any_header, with_recorded_workload
from mmfit.core.config_file import SUFFIXES
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Target, Workload
from mmfit.core.results import Estimate
from mmfit.estimation.cards import local_card
from mmfit.estimation.estimator import Estimator
from mmfit.planner.staleness import Stale, find_stale
from mmfit.report import SCHEMA
from mmfit.report.document import estimate_document
from mmfit.report.terminal import print_check

_NOT_SEARCHED = ('data', 'work_dirs', 'node_modules', 'site-packages')


@click.command(cls=options.WorkloadCommand)
@click.argument('configs', metavar='CONFIG...', nargs=-1, required=True)
@options.target_options
@options.workload_options
@options.testing_options
@click.option('--allow-tight', is_flag=True, help='Pass a config that may or may not fit.')
@options.python_option
@options.json_option
def check(configs: tuple[str, ...], allow_tight: bool, as_json: bool, **given: Any) -> None:
    """Print one line for each CONFIG. Exit 1 if any fails, and 2 if any has an error.

    A config fails if it does not fit or is tight, or if mmfit wrote it and its base has since
    changed in a value that it was worked out from. For such a config, options that you leave out
    are taken from its header. A folder stands for every config under it that mmfit wrote.
    """
    target = options.make(make_target, local=False)
    workload = options.make(make_workload)
    stdout = sys.stdout
    outcomes: list[tuple[str, Estimate | MMFitError, Stale | None]] = []
    with working(given['python']) as (workers, progress):
        names = [name for config in configs for name in list(_fitted_under(config)) or [config]]
        for number, name in enumerate(names, 1):
            progress(f'Checking {name} ({number} of {len(names)})')
            outcome: Estimate | MMFitError
            stale = None
            try:
                if os.path.isdir(name):
                    raise MMFitError(
                        'This folder holds no config that mmfit wrote.',
                        'Name the config files themselves.',
                    )
                loaded = workers.load(name, given['cfg_options'])
                job = _completed(target, given['gpus'], workload, loaded)
                stale = find_stale(loaded, workers, given['python'])
                outcome = Estimator(workers, *job).estimate(loaded)
            except Exception as failure:  # one bad file must not stop the rest
                outcome = as_error(failure)
            outcomes.append((name, outcome, stale))
            if not as_json:
                with progress.paused():
                    print_check(name, outcome, stdout, str(stale or ''), allow_tight)
    if as_json:
        print_json([_document(*each) for each in outcomes])
    sys.exit(max(_status(outcome, stale, allow_tight) for _, outcome, stale in outcomes))


def _completed(
    target: Target, gpus: int | None, workload: Workload, config: LoadedConfig
) -> tuple[Target, Workload]:
    """What the options say, then the file's header, then the local GPU, then a base's header."""
    files = config.files
    headers = (
        (path, it)
        for path, it in headers_along(files)
        if path == files[0] or workload.test or not it.workload.test
    )
    path, header = next(headers, (None, None))
    if header and (path == files[0] or not (target.card or local_card())):
        target = completed_target(target, gpus, header.target)
    if header and path == files[0] and not workload.test:
        workload = replace(workload, test=header.workload.test, tta=header.workload.tta)
    card = target.card or local_card()
    if card is None:
        raise MMFitError(
            'No card was named, the file has no mmfit header, and this machine shows no GPU.',
            'Pass --gpu NAME or --memory SIZE.',
        )
    return replace(target, card=card), with_recorded_workload(workload, files, config.overrides)


def _fitted_under(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name for name in folders if not name.startswith('.') and name not in _NOT_SEARCHED
        )
        for name in sorted(files):
            path = Path(parent, name)
            try:
                if path.suffix in SUFFIXES and read_any_header(path):
                    yield str(path)
            except MMFitError:  # a damaged header gets its own line in the report
                yield str(path)


def _document(name: str, outcome: Estimate | MMFitError, stale: Stale | None) -> dict[str, Any]:
    change = stale and {'child': stale.child, 'changed': list(stale.changed), 'refit': stale.refit}
    if isinstance(outcome, MMFitError):
        failure = {'schema': SCHEMA, 'config': name, 'error': str(outcome)}
        return {**failure, 'stale': change} if change else failure
    return {**estimate_document(outcome), 'config': name, 'stale': change}


def _status(outcome: Estimate | MMFitError, stale: Stale | None, allow_tight: bool) -> int:
    if isinstance(outcome, MMFitError):
        return 2
    return 0 if outcome.passes(allow_tight) and not stale else 1
