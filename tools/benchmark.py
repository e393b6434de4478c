"""Score mmfit against measured memory, across the model zoos, on a simulated card, and for speed.

Every suite appends to a file in --results and skips what is there, so it can be interrupted.
docs/accuracy.md describes the method.
"""

from __future__ import annotations

import json
import re
import sys
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator

import click

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).parent / 'benchmarks')]

import card  # noqa: E402
import cases  # noqa: E402
import clock  # noqa: E402
import family  # noqa: E402
import limits  # noqa: E402
import scoring  # noqa: E402
import speed  # noqa: E402
from card_jobs import CardCase, CardJobs  # noqa: E402
from fits import fit_to_half  # noqa: E402

from mmfit.api import make_target  # noqa: E402
from mmfit.core.errors import MMFitError  # noqa: E402
from mmfit.estimation.estimator import Estimator  # noqa: E402
from mmfit.stacks import Workers  # noqa: E402
from tests.support.card.runtime import CardUnavailable, card_environ  # noqa: E402

Record = scoring.Record


class Sweep:
    def __init__(self, results: Path, only: str, retry: bool, workers: Workers) -> None:
        self.results, self.only, self.retry, self.workers = results, only, retry, workers

    def run(
        self, suite: str, jobs: Iterable[cases.Case | CardCase], measure: Callable[..., Record]
    ) -> None:
        self.results.mkdir(parents=True, exist_ok=True)
        records = scoring.read(self.results, suite)
        done = {record['name'] for record in records if not (self.retry and 'error' in record)}
        for case in jobs:
            if case.name not in done and re.search(self.only, case.name):
                line = json.dumps({'name': case.name, 'group': case.group, **measure(case)})
                click.echo(line)
                with open(self.results / f'{suite}.jsonl', 'a', encoding='utf-8') as file:
                    file.write(line + '\n')

    def folders(self) -> Iterator[cases.Case]:
        for label in cases.PACKAGES:
            configs = cases.stock_configs(label, self.workers)
            for folder in cases.folders(configs):
                if re.search(self.only, f'{label}/{folder.name}'):
                    yield from cases.first_in_folder(label, folder, self.workers)

    def estimate(self, case: cases.Case) -> Record:
        record: Record = {
            'package': case.package,
            'config': case.config.name,
            'measured_mib': case.measured_mib,
            'measured_val_mib': case.measured_val_mib,
            'outcome': case.outcome,
            'measured_s': case.measured_s,
        }
        try:
            target = make_target(gpu=case.gpu, gpus=case.gpus, torch=case.torch)
            config = self.workers.load(case.config, case.options)
            estimator = Estimator(self.workers, target)
            estimate = estimator.estimate(config)
            if case.measured_s:
                record['timed'] = clock.timed_job(case, config, estimator)
        except MMFitError as error:
            return {**record, 'error': error.cause}
        return {
            **record,
            'allocated_mib': estimate.train.allocated_mib,
            'required_mib': estimate.train.required_mib,
            'least_mib': estimate.train.least_mib,
            'card_mib': target.card and target.card.memory_mib,
            'verdict': estimate.verdict,
            'depends_on': estimate.depends_on,
            'break_even': estimate.break_even,
            'unfollowed': [it.what for step in estimate.phases.values() for it in step.unfollowed],
            'overheads': estimate.train.overheads,
            'val_required_mib': estimate.val and estimate.val.required_mib,
            'val_mib': estimate.val and estimate.val.allocated_mib,
            'parameters_mib': estimate.train.breakdown.get('parameters', 0),
        }


@click.group(help=__doc__)
@click.option('--results', type=Path, default='benchmark-results', show_default=True)
@click.option('--only', default='', help='A regular expression that case names must contain.')
@click.option('--retry', is_flag=True, help='Run the cases that failed again.')
@click.pass_context
def main(context: click.Context, results: Path, only: str, retry: bool) -> None:
    workers = context.with_resource(Workers(notify=partial(click.echo, err=True)))
    context.obj = Sweep(results, only, retry, workers)


@main.command()
@click.argument('folder', type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.pass_obj
def runs(sweep: Sweep, folder: Path) -> None:
    """Estimate the logged runs in FOLDER."""
    sweep.run('runs', cases.logged_runs(folder), sweep.estimate)


@main.command()
@click.pass_obj
def zoo(sweep: Sweep) -> None:
    """Estimate one config from every folder of the six packages, and the DINO table."""
    sweep.run('zoo', cases.dino_table(cases.stock_configs('mmdet3', sweep.workers)), sweep.estimate)
    sweep.run('zoo', sweep.folders(), sweep.estimate)


@main.command('family')
@click.argument('labels', nargs=-1, type=click.Choice(family.LABELS))
@click.pass_obj
def of_family(sweep: Sweep, labels: tuple[str, ...]) -> None:
    """Estimate one config from every model folder of these packages. By default, of all."""
    for label in labels or family.LABELS:
        sweep.run('family', family.one_per_folder(label, sweep.only, sweep.workers), sweep.estimate)
    click.echo('\n'.join(scoring.family(sweep.results)))


@main.command()
@click.option('--whole', is_flag=True, help='Make the whole estimate, with training.')
@click.pass_obj
def slide(sweep: Sweep, whole: bool) -> None:
    """Trace the validation of every stock mmseg config with sliding windows."""
    windows = family.SlidingWindows(sweep.workers, whole)
    sweep.run('slide', family.sliding(sweep.workers), windows.measure)
    click.echo('\n'.join(scoring.slide(sweep.results)))


@main.command()
@click.pass_obj
def fits(sweep: Sweep) -> None:
    """Fit one config from every folder to half of its required memory."""

    def fit(case: cases.Case) -> Any:
        return fit_to_half(case.config, sweep.workers, sweep.results / 'children')

    sweep.run('fits', sweep.folders(), fit)


@main.command('card')
@click.argument('groups', nargs=-1, type=click.Choice(['stock', 'fitted', 'varying', 'old-torch']))
@click.option(
    '--old-python',
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help='A Python with an older CUDA build of torch, for the group old-torch. Repeatable.',
)
@click.pass_obj
def on_card(sweep: Sweep, groups: tuple[str, ...], old_python: tuple[str, ...]) -> None:
    """Train on the simulated card, and compare. By default, every group."""
    if 'old-torch' in groups and not old_python:
        raise click.UsageError('old-torch needs --old-python.')
    try:
        for python in (sys.executable, *old_python):
            card_environ(python)
    except CardUnavailable as reason:
        raise click.ClickException(f'No simulated card: {reason}') from None
    jobs = CardJobs(sweep.workers)
    older = (jobs.old_torch(python, card.torch_version(python)) for python in old_python)
    chosen = {
        'stock': jobs.stock(),
        'fitted': jobs.fitted(),
        'varying': jobs.varying(),
        'old-torch': chain.from_iterable(older),
    }
    with card.Judge(sweep.workers, sweep.results / 'card') as judge:
        for group in groups or chosen:
            sweep.run('card', chosen[group], judge.measure)
    latest = {record['name']: record for record in scoring.read(sweep.results, 'card')}
    short = [name for name, it in latest.items() if False in (it.get('runs'), it.get('child_runs'))]
    if short:
        raise click.ClickException(f'Ran out of memory: {", ".join(short)}')


@main.command('time')
@click.option('--plot', type=Path, help='Also draw predicted against measured time.')
@click.pass_obj
def fit_time(sweep: Sweep, plot: Path | None) -> None:
    """Fit the time model's efficiencies to what `runs` has traced, and cross-validate them."""
    click.echo('\n'.join(clock.report(scoring.read(sweep.results, 'runs'), plot)))


@main.command('speed')
@click.pass_obj
def time_commands(sweep: Sweep) -> None:
    """Time whole commands against importing the package. Empties the trace cache."""
    sweep.run('speed', speed.jobs(sweep.workers), partial(speed.measure, sweep.workers))


@main.command('limits')
@click.pass_obj
def at_limits(sweep: Sweep) -> None:
    """Time and host RAM of the largest jobs that mmfit takes, and of those that it refuses.

    Empties the trace cache.
    """
    sweep.run('limits', limits.jobs(sweep.workers), limits.measure)


@main.command()
@click.option('--plot', type=Path, help='Also draw predicted against measured memory.')
@click.pass_obj
def report(sweep: Sweep, plot: Path | None) -> None:
    """Print the scores of whatever has been run."""
    click.echo('\n'.join(scoring.report(sweep.results)))
    if plot:
        scoring.draw(sweep.results, plot)


if __name__ == '__main__':
    main()
