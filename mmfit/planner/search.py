"""Choose the least harmful set of levers that makes a config fit."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import FitOptions, FitResult
from mmfit.estimation.estimator import Estimator
from mmfit.levers.base import AlreadyApplied, Lever, Part, Situation, cannot_force
from mmfit.levers.batch import check_batch_wishes
from mmfit.levers.catalogue import GRADED, clash, named, relieving
from mmfit.planner import bisection
from mmfit.planner.evaluation import Trials
from mmfit.planner.explanation import explain
from mmfit.planner.forecast import NOTICEABLE
from mmfit.planner.growth import grown, largest_batch
from mmfit.planner.plan import Plan
from mmfit.planner.training import TrainingSearch

_HARMFUL = named(lambda lever: lever.changes_results)


def plan(config: LoadedConfig, estimator: Estimator, options: FitOptions) -> FitResult:
    """The best plan, or the closest one when nothing fits. Writes nothing."""
    _check(options)
    if estimator.workload.test:
        _check_for_testing(options)
    before = estimator.estimate(config, break_even=False)
    if before.target.card is None:
        raise MMFitError('There is no card to fit to.', 'Pass --gpu NAME or --memory SIZE.')
    if before.unsupported:
        raise MMFitError(f'{before.unsupported}.', "Set the optimizer wrapper's dtype to float16.")
    trials = Trials(Situation(config, before, estimator), options, before.target.card)

    if estimator.workload.test:
        return explain(trials, _relieved_validation(trials, _forced_plan(trials, 0)))
    if options.largest_batch:
        largest = largest_batch(trials, _forced_plan(trials, trials.batches.sizes[0]))
        wishes = replace(options, batch=largest or trials.batches.least)
        trials = Trials(trials.original, wishes, trials.card)
    start = _forced_plan(trials, trials.batches.sizes[0])
    chosen = _solve(trials, start)
    for lever in relieving('train'):
        if _would_spare_validation(trials, chosen, lever):
            with suppress(MMFitError):
                other = _solve(trials, start.using(lever.name, 0))
                chosen = min(chosen, other, key=lambda each: _damage(trials, each))
    if options.fastest:
        chosen = _fastest(trials, start, chosen)
    elif not before.overflows and trials.batches.options(chosen.batch):
        chosen = grown(trials, chosen)
    return explain(trials, chosen)


def _fastest(trials: Trials, start: Plan, needed: Plan) -> Plan:
    """With a larger batch, and with each lever that saves time and leaves no doubt."""
    best = grown(trials, needed)
    for lever in relieving('train'):
        offers = trials.options(start, lever.name) if lever.time_factor(0, trials.card) < 1 else ()
        if lever.changes_results or not offers or offers[0].doubt:
            continue
        with suppress(MMFitError):
            other = grown(trials, _solve(trials, start.using(lever.name, 0)))
            harms = [(_damage(trials, it), trials.batches.harm(it.batch)) for it in (other, best)]
            new, old = (_sample_seconds(trials, it) for it in (other, best))
            gains = new < (1 - NOTICEABLE * (lever.name not in best.levers)) * old
            if gains and harms[0] <= harms[1]:
                start, best = start.using(lever.name, 0), other
    return best


def _sample_seconds(trials: Trials, plan: Plan) -> float:
    step = trials.train(plan)
    slowdown = math.prod(option.slowdown for option in trials.taken(plan).values())
    return trials.sample_seconds(plan, step) * slowdown if step else math.inf


def _check(options: FitOptions) -> None:
    check_batch_wishes(options)
    pair = clash(options.forced & GRADED.keys())
    if pair:
        raise MMFitError(f'{" and ".join(pair)} cannot be used together.', 'Drop one of them.')
    contradicted = sorted(options.forced & _HARMFUL) if options.keep_recipe else []
    if contradicted:
        raise MMFitError(
            f'--with {contradicted[0]} changes results, which --keep-recipe forbids.',
            'Drop one of them.',
        )


def _check_for_testing(options: FitOptions) -> None:
    usable = [lever.name for lever in relieving('val')]
    flags = {
        '--batch': options.batch or options.largest_batch,
        '--base-batch': options.base_batch,
        '--hook': options.hook,
        '--fastest': options.fastest,
    }
    given = [flag for flag, value in flags.items() if value]
    given += [f'--with {lever}' for lever in sorted(options.forced.difference(usable))]
    if given:
        raise MMFitError(
            f'{given[0]} is for training, and --test fits tools/test.py alone.',
            f'Drop it. The levers for testing are {", ".join(usable)}.',
        )


def _forced_plan(trials: Trials, batch: int) -> Plan:
    """The least that the user's wishes and the recipe call for."""
    plan = Plan(batch)
    forced = [lever for lever in GRADED if lever in trials.wishes.forced]
    for lever in sorted(forced, key=lambda name: len(GRADED[name].depends_on or ())):
        if trials.options(plan, lever):
            plan = plan.using(lever, 0)
        elif not isinstance(trials.refusal(plan, lever), AlreadyApplied):
            raise cannot_force(lever, str(trials.refusal(plan, lever)))
    return plan


def _solve(trials: Trials, start: Plan) -> Plan:
    """Training first, because its levers also change what validation and the host need."""
    search = TrainingSearch(trials, start)
    plan = search.best() or search.closest()
    if plan is None:
        ban = next(ban for ban in trials.bans if ban.covers(start))
        if ban.lever in start.levers:
            raise cannot_force(ban.lever, ban.why)
        raise MMFitError(
            f'A batch of {start.batch} per GPU cannot be used. {ban.why}', 'Choose another --batch.'
        )

    host_limit = trials.original.before.target.host_memory_mib

    def host_fits(each: Plan) -> bool:
        return host_limit is None or trials.host_mib(each) <= host_limit

    return _relieved(trials, _relieved_validation(trials, plan), 'host', host_fits)


def _relieved_validation(trials: Trials, plan: Plan) -> Plan:
    def fits(each: Plan) -> bool | None:
        required = trials.val_mib(each)
        return None if required is None else required <= trials.card.memory_mib

    return _relieved(trials, plan, 'val', fits)


def _relieved(trials: Trials, plan: Plan, part: Part, fits: bisection.Enough) -> Plan:
    if fits(plan):
        return plan
    names: list[str] = []
    for lever in relieving(part):
        if lever.changes_results:
            so_far = bisection.strongest(trials, plan, names, fits)
            if fits(so_far):
                break
            if fits(so_far) is not None and trials.withholds(so_far, part, [lever.name]):
                continue
        names.append(lever.name)
    enough = bisection.mildest(trials, plan, names, fits)
    return enough or bisection.strongest(trials, plan, names, fits)


def _would_spare_validation(trials: Trials, plan: Plan, lever: Lever) -> bool:
    """Whether an unused training lever could help a validation that overflows or was changed."""
    if lever.spares_validation is None or lever.name in plan.levers:
        return False
    harmful = (plan.levers - trials.wishes.forced) & _HARMFUL
    changed = any(GRADED[name].relieves == 'val' for name in harmful)
    short = changed or (trials.val_mib(plan) or 0) > trials.card.memory_mib
    if not short or not trials.options(plan, lever.name):
        return False
    return lever.spares_validation(trials.apply(plan.using(lever.name, 0)).config)


def _damage(trials: Trials, plan: Plan) -> tuple[int, int]:
    """How far the plan is from fitting, then how many of its levers change results."""
    step = trials.train(plan)
    required = max(step.required_mib if step else 0, trials.val_mib(plan) or 0)
    return max(0, required - trials.card.memory_mib), len(plan.levers & _HARMFUL)
