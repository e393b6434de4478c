"""Fit the efficiencies of `mmfit.estimation.pace` to logged runs, and score them on unseen ones."""

from __future__ import annotations

import math
from pathlib import Path
from statistics import mean, median
from typing import Iterator, NamedTuple, Sequence

import cases
from scoring import Record

from mmfit.api import make_target
from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig, Target
from mmfit.core.kernel_work import StepWork
from mmfit.estimation.estimator import Estimator
from mmfit.estimation.pace import FITTED, Efficiencies, pace_of

_FOLDS = 10
_GUESSES = dict(
    arithmetic=0.6, winograd=1, tensor_cores=0.6, streamed=0.8, kernel_s=3e-6, launch_s=15e-6
)
_OUTLIER = 0.15  # a run that is off by more than this pulls ever less


class Run(NamedTuple):
    name: str
    source: str
    measured_s: float
    work: StepWork
    target: Target
    accumulation: int

    def ratio(self, fitted: Efficiencies) -> float:
        pace = pace_of(self.work, self.target, fitted)
        return pace.iteration_seconds(self.accumulation) / self.measured_s


def timed_job(case: cases.Case, config: LoadedConfig, estimator: Estimator) -> Record:
    return {
        'source': case.source,
        'work': estimator.typical_trace(config).work,
        'target': {'gpu': case.gpu, 'gpus': case.gpus, 'torch': case.torch},
        'accumulation': dialect_for(config).settings().accumulation,
    }


def runs_of(records: Sequence[Record]) -> list[Run]:
    timed = ((record, record['timed']) for record in records if 'timed' in record)
    return [
        Run(
            record['name'],
            job['source'],
            record['measured_s'],
            StepWork.from_json(job['work']),
            make_target(**job['target']),
            job['accumulation'],
        )
        for record, job in timed
    ]


def fit(runs: Sequence[Run]) -> Efficiencies:
    """From the same guesses each time, so that no fold starts from what the others have seen."""
    from scipy.optimize import least_squares

    def with_logs(logs: Sequence[float]) -> Efficiencies:
        return FITTED._replace(**dict(zip(_GUESSES, map(math.exp, logs))))

    def misses(logs: Sequence[float]) -> list[float]:
        return [math.log(run.ratio(with_logs(logs))) for run in runs]

    first = list(map(math.log, _GUESSES.values()))
    return with_logs(least_squares(misses, first, loss='soft_l1', f_scale=_OUTLIER, ftol=1e-4).x)


def cross_validated(runs: Sequence[Run]) -> dict[str, float]:
    """Predicted over measured, each by a fit that saw no run of the same source."""
    sources = sorted({run.source for run in runs})
    ratios = {}
    for fold in range(_FOLDS):
        unseen = sources[fold::_FOLDS]
        fitted = fit([run for run in runs if run.source not in unseen])
        ratios.update({run.name: run.ratio(fitted) for run in runs if run.source in unseen})
    return ratios


def report(records: Sequence[Record], plot: Path | None) -> Iterator[str]:
    runs = runs_of(records)
    refused = sum(bool(each.get('measured_s')) for each in records) - len(runs)
    yield f'{len(runs)} runs from {len({run.source for run in runs})} sources; {refused} refused'
    yield ', '.join(f'{name}={value:.2g}' for name, value in fit(runs)._asdict().items())
    ratios = cross_validated(runs)
    shipped = [run.ratio(FITTED) for run in runs]
    for title, some in (('As shipped', shipped), ('Cross-validated', list(ratios.values()))):
        errors, ranked = [abs(ratio - 1) for ratio in some], sorted(1 / it for it in some)
        low, high = ranked[len(ranked) // 10], ranked[-1 - len(ranked) // 10]
        yield (
            f'{title}: median {median(errors):.1%}, {mean(e <= 0.3 for e in errors):.0%} within '
            f'30%; 80% took {low:.2f} to {high:.2f} times the prediction'
        )
    worst = sorted(ratios, key=lambda name: -abs(math.log(ratios[name])))
    yield from (f'  {name}: {ratios[name]:.2f}' for name in worst[:12])
    if plot:
        _draw([(run.measured_s, run.measured_s * ratios[run.name]) for run in runs], plot)


def _draw(points: list[tuple[float, float]], output: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 5), dpi=100, layout='tight')
    axes, ends = figure.subplots(), [0.008, 5]
    axes.fill_between(ends, [0.7 * end for end in ends], [1.3 * end for end in ends], color='0.88')
    axes.scatter(*zip(*points), s=16, alpha=0.75)
    axes.set(xscale='log', yscale='log', xlim=ends, ylim=ends, title='The band is ±30%')
    axes.set(xlabel='Logged seconds an iteration', ylabel='Predicted, cross-validated')
    figure.savefig(output)
