"""Choose the least harmful set of levers that makes a config fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import FitOptions, FitResult
from mmfit.levers import RESULT_CHANGING
from mmfit.levers.base import AlreadyApplied, Situation, cannot_force
from mmfit.levers.batch import Batches
from mmfit.levers.catalogue import GRADED as LEVERS
from mmfit.planner import bisection as ladder
from mmfit.planner.evaluation import Bench
from mmfit.planner.explanation import account
from mmfit.planner.plan import Plan
from mmfit.planner.training import TrainingSearch

if TYPE_CHECKING:
    from mmfit.estimation.estimator import Estimator


def plan(config: LoadedConfig, estimator: Estimator, options: FitOptions) -> FitResult:
    """The best plan, or the closest one when nothing fits. Writes nothing."""
    _check(options)
    before = estimator.estimate(config)
    if before.target.card is None:
        raise MMFitError('There is no card to fit to.', 'Pass --gpu NAME or --memory SIZE.')
    situation = Situation(config, before, estimator)
    bench = Bench(situation, options, Batches(situation, options))

    start = _forced_plan(bench)
    chosen = _solve(bench, start)
    if _amp_would_spare_validation(bench, chosen):
        try:
            other = _solve(bench, start.using('amp', 0))
        except MMFitError:
            other = chosen
        chosen = min(chosen, other, key=lambda each: _damage(bench, each))
    return account(bench, chosen)


def _check(options: FitOptions) -> None:
    if options.batch is not None and 'batch' in options.forbidden:
        raise MMFitError('--batch and --without batch contradict each other.', 'Drop one of them.')
    contradicted = sorted(options.forced & RESULT_CHANGING) if options.keep_recipe else []
    if contradicted:
        raise MMFitError(
            f'--with {contradicted[0]} changes results, which --keep-recipe forbids.',
            'Drop one of them.',
        )


def _forced_plan(bench: Bench) -> Plan:
    """The least that the user's wishes and the recipe call for."""
    plan = Plan(bench.batches.sizes[0])
    forced = [lever for lever in LEVERS if lever in bench.wishes.forced]
    for lever in sorted(forced, key=lambda name: bool(LEVERS[name].depends_on)):
        if bench.options(plan, lever):
            plan = plan.using(lever, 0)
        elif not isinstance(bench.refusal(plan, lever), AlreadyApplied):
            raise cannot_force(lever, str(bench.refusal(plan, lever)))
    return plan


def _solve(bench: Bench, start: Plan) -> Plan:
    """Training first, because its levers also change what validation and the host need."""
    search = TrainingSearch(bench, start)
    plan = search.best() or search.closest()
    if plan is None:
        ban = next(ban for ban in bench.bans if ban.covers(start))
        if ban.lever in start.levers:
            raise cannot_force(ban.lever, ban.why)
        raise MMFitError(
            f'A batch of {start.batch} per GPU cannot be used. {ban.why}', 'Choose another --batch.'
        )

    def val_fits(each: Plan) -> bool | None:
        required = bench.val_mib(each)
        return None if required is None else required <= bench.limit_mib

    host_limit = bench.original.before.target.host_memory_mib

    def host_fits(each: Plan) -> bool:
        return host_limit is None or bench.host_mib(each) <= host_limit

    for levers, fits in ((('val-batch', 'val-cap'), val_fits), (('workers',), host_fits)):
        if not fits(plan):
            plan = ladder.climb(bench, plan, levers, fits) or ladder.top(bench, plan, levers, fits)
    return plan


def _amp_would_spare_validation(bench: Bench, plan: Plan) -> bool:
    """In mmcv 1.x, a model that trains in fp16 validates in fp16 too."""
    capped = 'val-cap' in plan.levers - bench.wishes.forced
    if 'amp' in plan.levers or not (capped or (bench.val_mib(plan) or 0) > bench.limit_mib):
        return False
    if not bench.options(plan, 'amp'):
        return False
    return dialect_for(bench.apply(plan.using('amp', 0)).config).settings().val_amp


def _damage(bench: Bench, plan: Plan) -> tuple[int, int]:
    """How far the plan is from fitting, then how many of its levers change results."""
    step = bench.train(plan)
    required = max(step.required_mib if step else 0, bench.val_mib(plan) or 0)
    return max(0, required - bench.limit_mib), len(plan.levers & RESULT_CHANGING)
