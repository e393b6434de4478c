"""Explain a plan: what each lever saves and costs, and why the others were left out."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from mmfit.core.errors import MMFitError
from mmfit.core.results import Change, Estimate, FitResult, Rejection
from mmfit.levers.base import Lever, Option
from mmfit.levers.batch import BATCH
from mmfit.levers.catalogue import GRADED, LEVERS, relieving
from mmfit.planner.evaluation import Trials
from mmfit.planner.forecast import NOTICEABLE
from mmfit.planner.plan import Plan
from mmfit.planner.safety import ddp_warnings


def explain(trials: Trials, plan: Plan) -> FitResult:
    applied = trials.apply(plan)
    before = trials.original.before
    after = trials.original.estimator.estimate(applied.config)
    result = FitResult(before, after, (), applied.config, allow_tight=trials.wishes.allow_tight)
    # When nothing fits there is no plan to price, and each price can take a trace.
    changes = tuple(
        _priced(trials, plan, after, option) if result.usable else option.change
        for option in applied.options
    )
    warnings = [
        *(trials.batches.warnings(plan.batch, after.train.facts) if after.train else ()),
        *(warning for option in applied.options for warning in option.warnings),
        *_forced_warnings(trials, plan, after, changes),
    ]
    if changes and after.train:
        warnings += ddp_warnings(applied.config, before, after.train.facts)
    notes = (note for option in applied.options for note in option.notes)
    return replace(
        result,
        changes=changes,
        rejected=_rejections(trials, plan, after),
        recipe=str(trials.batches.recipe) if after.train else '',
        notes=tuple(notes) if result.usable else (),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _priced(trials: Trials, plan: Plan, after: Estimate, option: Option) -> Change:
    """The option's change with what it saves and costs, against the same plan without it."""
    change, costs = option.change, [option.change.cost]
    if change.lever == BATCH.name and plan.batch != trials.batches.original:
        without = plan.at(trials.batches.original)
        costs.append(trials.batches.cost(plan.batch, after.training.facts))
    elif change.lever in GRADED:
        without = plan.without(change.lever)
    else:
        return change

    lever = LEVERS[change.lever]
    if lever.relieves == 'host':
        return replace(change, saves_mib=trials.host_mib(without) - after.host.required_mib)
    if lever.relieves == 'val':
        required = trials.val_mib(without)
        now = after.phases.get(trials.original.estimator.workload.evaluated)
        saves = required - now.required_mib if required and now else None
        return replace(change, saves_mib=saves)
    step = trials.train(without)
    if step is None:
        return change
    # An option with a slowdown adds work that no trace times, so it gets no figure.
    if step.facts.seconds and option.slowdown == 1:
        ratio = trials.sample_seconds(plan, after.training) / trials.sample_seconds(without, step)
        costs.append(_time_cost(ratio))
    saves = step.required_mib - after.training.required_mib
    return replace(change, saves_mib=saves, cost='; '.join(filter(None, costs)))


def _time_cost(ratio: float) -> str:
    if abs(ratio - 1) < NOTICEABLE:
        return 'about the same time'
    percent = max(5, 5 * round(20 * abs(max(ratio, 0.05) - 1)))  # never 100% less
    return f'about {percent}% {"more" if ratio > 1 else "less"} time'


def _forced_warnings(
    trials: Trials, plan: Plan, after: Estimate, changes: tuple[Change, ...]
) -> list[str]:
    forced = trials.wishes.forced
    warnings = [
        f'--with {lever} changes nothing. {_refusal(trials, plan, lever)}'.strip()
        for lever in sorted(forced - {change.lever for change in changes})
    ]
    warnings += [
        f'{change.lever} was forced, and saves no memory here.'
        for change in changes
        if change.lever in forced and change.saves_mib is not None and change.saves_mib <= 0
    ]
    facts = next(iter(after.phases.values())).facts
    hazards = ((lever, LEVERS[lever].hazard(facts)) for lever in sorted(forced))
    return warnings + [f'{lever} was forced, but {hazard}.' for lever, hazard in hazards if hazard]


def _rejections(trials: Trials, plan: Plan, after: Estimate) -> tuple[Rejection, ...]:
    """A reason for each unused lever that could have relieved a part that overflowed."""
    needed = () if trials.wishes.fastest else plan.levers - trials.wishes.forced
    used = {GRADED[lever].relieves for lever in needed}
    parts = {*_short_parts(trials.original.before), *_short_parts(after), *used}
    rejections = []
    if 'train' in parts and plan.batch == trials.batches.original:
        why = trials.batches.why_not_smaller(after.training.facts)
        rejections.append(Rejection(BATCH.name, why))
    for name, lever in GRADED.items():
        if lever.relieves in parts and name not in plan.levers | trials.wishes.forced:
            rejections.append(Rejection(name, _why_unused(trials, plan, name, after)))
    return tuple(rejections)


def _short_parts(estimate: Estimate) -> tuple[str, ...]:
    """Those that a lever may relieve. Testing has only the levers for validation."""
    return estimate.overflows if estimate.train else ('val',) * ('test' in estimate.overflows)


def _refusal(trials: Trials, plan: Plan, lever: str) -> str:
    return str(trials.refusal(plan, lever) or '') if lever in GRADED else ''


def _is_worth_asking(lever: Lever, after: Estimate) -> bool:
    """To say what can be recomputed or frozen takes a worker seconds."""
    if lever.effect == 'recomputes':
        return bool(after.train and after.train.facts.checkpointed_calls)
    return lever.effect != 'freezes'


def _why_unused(trials: Trials, plan: Plan, lever: str, after: Estimate) -> str:
    # Only a lever that has been asked can say that the config has it already.
    if _is_worth_asking(GRADED[lever], after):
        with suppress(MMFitError):  # the plan stands without this lever
            trials.options(plan, lever)
    if _refusal(trials, plan, lever):
        return _refusal(trials, plan, lever)
    ban = next((ban for ban in trials.bans if ban.lever == lever), None)
    if ban:
        return ban.why
    if GRADED[lever].relieves in _short_parts(after):
        if lever in trials.withheld:
            return f'It changes results, and the shortage is in doubt. --with {lever} forces it.'
        return 'It would not have been enough.'
    if GRADED[lever].changes_results:
        stage = [each.name for each in relieving(GRADED[lever].relieves)]
        later = [name for name in stage[stage.index(lever) :] if name in plan.levers]
        instead = next((name for name in later if name not in trials.wishes.forced), None)
        if instead:
            return f'Not enough without {instead}, and not needed with it.'
        if GRADED[lever].effect == 'freezes':  # it was not asked how much is frozen already
            return 'Nothing more needs freezing, which would change results.'
        return 'Not needed, and it changes results.'
    drawback = GRADED[lever].drawback or next(
        (option.doubt for option in trials.options(plan, lever) if option.doubt), ''
    )
    return f'Not needed, and {drawback}.' if drawback else 'Not needed.'
