"""Explain a plan: what each lever saves and costs, and why the others were left out."""

from __future__ import annotations

from dataclasses import replace

from mmfit.config import dialect_for
from mmfit.core.results import Change, Estimate, FitResult, PhaseEstimate, Rejection
from mmfit.levers import RESULT_CHANGING
from mmfit.levers.catalogue import GRADED as LEVERS
from mmfit.levers.safety import ddp_warnings
from mmfit.planner.evaluation import Bench
from mmfit.planner.plan import Plan

_NOTICEABLE = 0.03  # a smaller change of training time is beyond what a trace can tell
_CLEARLY_FASTER = 0.7


def account(bench: Bench, plan: Plan) -> FitResult:
    applied = bench.apply(plan)
    before = bench.original.before
    after = bench.original.estimator.estimate(applied.config)
    # When nothing fits there is no plan to price, and each price can take a trace.
    changes = tuple(
        _priced(bench, plan, after, option.change) if after.fits else option.change
        for option in applied.options
    )
    warnings = [
        *bench.batches.warnings(plan.batch, after.train.facts),
        *(warning for option in applied.options for warning in option.warnings),
        *_forced_warnings(bench, plan, after, changes),
    ]
    if changes:
        warnings += ddp_warnings(
            before.train.facts,
            after.train.facts,
            gpus=bench.gpus,
            find_unused_parameters=dialect_for(applied.config).settings().find_unused_parameters,
        )
    notes = (note for option in applied.options for note in option.notes)
    return FitResult(
        before,
        after,
        changes,
        applied.config,
        rejected=_rejections(bench, plan, after),
        recipe=str(bench.batches.recipe),
        notes=tuple(notes) if after.fits else (),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _priced(bench: Bench, plan: Plan, after: Estimate, change: Change) -> Change:
    """`change` with what it saves and costs, against the same plan without it."""
    if change.lever == 'batch' and plan.batch < bench.batches.original:
        without, part = plan.at(bench.batches.original), 'train'
    elif change.lever in LEVERS:
        without, part = plan.without(change.lever), LEVERS[change.lever].relieves
    else:
        return change

    if part == 'host':
        return replace(change, saves_mib=bench.host_mib(without) - after.host.required_mib)
    if part == 'val':
        required = bench.val_mib(without)
        saves = required - after.val.required_mib if required and after.val else None
        return replace(change, saves_mib=saves)
    step = bench.train(without)
    if step is None:
        return change
    costs = [change.cost]
    if change.lever == 'batch' and after.train.facts.live_batch_norms:
        costs.append(f'BatchNorm sees {plan.batch} samples per GPU')
    seconds = _seconds(plan, after.train), _seconds(without, step)
    if change.lever == 'amp':
        costs.append(_amp_time_cost(*seconds))
    elif change.lever != 'assign-on-cpu':  # the trace times the GPU's work only
        costs.append(_time_cost(*seconds))
    saves = step.required_mib - after.train.required_mib
    return replace(change, saves_mib=saves, cost='; '.join(filter(None, costs)))


def _seconds(plan: Plan, step: PhaseEstimate) -> float:
    return step.facts.seconds / plan.batch


def _time_cost(seconds: float, without: float) -> str:
    if not without:
        return ''
    ratio = seconds / without
    if abs(ratio - 1) < _NOTICEABLE:
        return 'about the same GPU time'
    percent = max(5, 5 * round(20 * abs(ratio - 1)))
    return f'about {percent}% {"more" if ratio > 1 else "less"} GPU time, by the traced work'


def _amp_time_cost(seconds: float, without: float) -> str:
    """No figure: the trace is timed at the card's peak fp16 rate, which real kernels miss."""
    if not without:
        return ''
    return 'probably faster' if seconds < _CLEARLY_FASTER * without else 'little change in speed'


def _forced_warnings(
    bench: Bench, plan: Plan, after: Estimate, changes: tuple[Change, ...]
) -> list[str]:
    forced = bench.wishes.forced
    warnings = [
        f'--with {lever} changes nothing. {_refusal(bench, plan, lever)}'.strip()
        for lever in sorted(forced - {change.lever for change in changes})
    ]
    warnings += [
        f'{change.lever} was forced, and saves no memory here.'
        for change in changes
        if change.lever in forced and change.saves_mib is not None and change.saves_mib <= 0
    ]
    if 'amp' in forced and after.train.facts.amp_hazards:
        calls = ', '.join(after.train.facts.amp_hazards)
        warnings.append(f'amp was forced, but the trace shows calls that fail in fp16: {calls}.')
    return warnings


def _rejections(bench: Bench, plan: Plan, after: Estimate) -> tuple[Rejection, ...]:
    """A reason for each unused lever that could have relieved a part that overflowed."""
    used = {LEVERS[lever].relieves for lever in plan.levers - bench.wishes.forced}
    parts = {*bench.original.before.overflows, *after.overflows, *used}
    rejections = []
    if 'train' in parts and plan.batch == bench.batches.original:
        why = bench.batches.why_not_smaller()
        if not why and after.train.facts.live_batch_norms:
            why = f'Not needed, and BatchNorm keeps its batch of {plan.batch}.'
        rejections.append(Rejection('batch', why or 'Not needed.'))
    for name, lever in LEVERS.items():
        if lever.relieves in parts and name not in plan.levers | bench.wishes.forced:
            rejections.append(Rejection(name, _why_unused(bench, plan, name, after)))
    return tuple(rejections)


def _refusal(bench: Bench, plan: Plan, lever: str) -> str:
    return str(bench.refusal(plan, lever) or '') if lever in LEVERS else ''


def _why_unused(bench: Bench, plan: Plan, lever: str, after: Estimate) -> str:
    if lever in bench.wishes.forbidden:
        return f'Forbidden by --without {lever}.'
    if _refusal(bench, plan, lever):
        return _refusal(bench, plan, lever)
    ban = next((ban for ban in bench.bans if ban.lever == lever), None)
    if ban:
        return ban.why
    if LEVERS[lever].relieves in after.overflows:
        return 'It would not have been enough.'
    if lever == 'freeze' and 'train-size' in plan.levers - bench.wishes.forced:
        return 'Not enough without train-size, and not needed with it.'
    if lever in RESULT_CHANGING:
        return 'Not needed, and it changes results.'
    if lever == 'amp' and any(option.doubtful for option in bench.options(plan, lever)):
        return 'Not needed, and this model is not known to train well in fp16.'
    if lever in ('checkpoint', 'assign-on-cpu'):
        return 'Not needed, and it slows training.'
    return 'Not needed.'
