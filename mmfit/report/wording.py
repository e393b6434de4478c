"""The sentences that the terminal and the page share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable

from mmfit.core.job import PHASE_NAMES, Card
from mmfit.core.need_words import need_words
from mmfit.core.results import (
    Change,
    Estimate,
    FitResult,
    HostEstimate,
    PhaseEstimate,
    TensorUse,
    Verdict,
)
from mmfit.core.units import format_mib
from mmfit.levers.base import as_sentence
from mmfit.report.other_cards import suggested_cards

_UNFOLLOWED = 'without what mmfit could not follow'
ALLOCATED_AND_REQUIRED = (
    'Allocated is the memory figure of a training log. Required adds what else the card must hold.'
)


@dataclass(frozen=True)
class Summary:
    tone: Verdict | None
    headline: str
    details: tuple[str, ...] = ()
    outcome: tuple[str, ...] = ()  # what `fit` did, which is said however short the room


def estimate_verdict(estimate: Estimate) -> Summary:
    card = estimate.target.card
    need = format_mib(estimate.required_mib)
    if estimate.unsupported:
        return Summary('no', f'Cannot run: {estimate.unsupported}. Use float16.')
    where = f' {card_words(card)}' if card and estimate.overflows != ('host',) else ''
    if 'no' in estimate.verdicts.values():
        headline = f'Does not fit{where}: {_shortfall(estimate)}.'
        return Summary('no', headline, _overflow_details(estimate))
    if estimate.overflows:
        headline = f'Tight{" on" * bool(where)}{where}: {_shortfall(estimate)}.'
        return Summary('tight', headline, (*doubts(estimate), *_overflow_details(estimate)))
    if card:
        spare = format_mib(card.memory_mib - estimate.required_mib)
        if estimate.fits:
            headline = f'Fits{where}: needs {need}, with {spare} to spare.'
        else:
            headline = f'Tight on{where}: needs {need}, {_UNFOLLOWED}.'
        return Summary(estimate.verdict, headline, doubts(estimate))
    name, phase = tightest_phase(estimate)
    details = [f'The smallest common cards that hold it: {_cards(estimate)}.']
    if phase is not estimate.train:
        details += _largest_tensor(name, phase)
    return Summary(None, f'Needs {need} per GPU, set by {name}.', tuple(details))


def fit_verdict(result: FitResult) -> Summary:
    before, after = result.before, result.after
    card = after.target.card
    if after.verdict == 'no':
        return Summary(
            'no',
            f'Nothing fits {_machine(after)}: at the closest, {_shortfall(after)}.',
            (*_overflow_details(after), *_what_would_do(result)),
            ('No config was written.',),
        )
    if not result.usable:
        unwritten = 'No config was written. --allow-tight writes the closest plan.'
        return Summary(
            'tight',
            f'Tight on {_machine(after)}: at the closest, {_shortfall(after)}.',
            (*doubts(after), *_overflow_details(after), *_what_would_do(result)),
            (unwritten,),
        )
    need = format_mib(after.required_mib)
    tight = f'Tight on {_machine(after)}: ' + (_shortfall(after) or f'needs {need}, {_UNFOLLOWED}')
    if not result.changes and not result.text:
        if not after.fits:
            room = '--batch or --with' if after.train else '--with'
            unwritten = f'The rest fits, so no config was written. {room} makes more room.'
            return Summary('tight', f'{tight}.', doubts(after), (unwritten,))
        headline = f'Already fits {_machine(after)}: needs {need}.'
        unwritten = 'Nothing needs to change, so no config was written.'
        return Summary('fits', headline, doubts(after), (unwritten,))
    outcome = [f'Wrote {result.output}' if result.output else 'Dry run: no config was written.']
    details = []
    if 'val' in before.overflows and 'train' not in before.overflows and before.val:
        details += ['Validation overflowed, not training.']
        details += _largest_tensor('validation', before.val, 'was')
    if card and 'host' in before.overflows:
        needs = after.host.required_mib, before.host.required_mib
        details.append(f'Host RAM: {need_words(*needs, after.target.host_memory_mib)}.')
    altering = [change.lever for change in result.changes if change.changes_results]
    if altering:
        outcome.append(f'Results will change, because of: {", ".join(altering)}.')
    was = format_mib(before.required_mib)
    if after.fits:
        limit = card.memory_mib if card else None
        words = need_words(after.required_mib, before.required_mib, limit)
        headline = f'Fitted to {_machine(after)}: {words}.'
    else:
        headline = f'{tight}.' + f' Unchanged it needs {was}.' * (was != need)
    return Summary(after.verdict, headline, (*doubts(after), *details), tuple(outcome))


def doubts(estimate: Estimate) -> tuple[str, ...]:
    """What the verdict rests on, to be said right after it."""
    return tuple(dict.fromkeys((*estimate.depends_on, *estimate.break_even)))


def estimate_warnings(estimate: Estimate) -> tuple[str, ...]:
    said = (estimate_verdict(estimate).headline, *estimate.depends_on)
    return tuple(each for each in estimate.warnings if not any(each in line for line in said))


def card_words(card: Card) -> str:
    size = format_mib(card.memory_mib)
    return f'a card of {size}' if card.name == size else f'{card.name} ({size})'


def job_words(estimate: Estimate) -> str:
    target = estimate.target
    gpus = '1 GPU' if target.gpus == 1 else f'each of {target.gpus} GPUs'
    torch = f', torch {target.torch[0]}.{target.torch[1]}' if target.torch else ''
    return f'{estimate.config}: {estimate.package} ({estimate.generation}) on {gpus}{torch}'


def phases(estimate: Estimate) -> list[tuple[str, PhaseEstimate]]:
    return [(PHASE_NAMES[name], phase) for name, phase in estimate.phases.items()]


def every_phase(estimate: Estimate) -> list[tuple[str, PhaseEstimate]]:
    """Also testing, where it does not decide the verdict."""
    testing = {PHASE_NAMES['test']: estimate.test} if estimate.test else {}
    return list({**dict(phases(estimate)), **testing}.items())


def tightest_phase(estimate: Estimate) -> tuple[str, PhaseEstimate]:
    return max(phases(estimate), key=lambda named: named[1].required_mib)


def totals(estimate: Estimate) -> list[tuple[str, str, str, str]]:
    """Each phase's name, allocated and required memory, and worst input."""
    return [
        (name, f'{it.allocated_mib} MiB', f'{it.required_mib} MiB', shape_words(it.input_shape))
        for name, it in every_phase(estimate)
    ]


def shape_words(shape: Iterable[int]) -> str:
    return ' x '.join(map(str, shape))


def tensor_words(tensor: TensorUse) -> str:
    # A kernel's workspace has no shape.
    return f'{shape_words(tensor.shape)} {tensor.dtype}'.strip()


def origin_words(tensor: TensorUse) -> str:
    place = tensor.function or tensor.module
    if tensor.function and tensor.module:
        place += f' ({tensor.module})'
    return f'{tensor.op} in {place}' if place else tensor.op


def saving_words(change: Change) -> str:
    return format_mib(change.saves_mib) if change.saves_mib and change.saves_mib > 0 else ''


def cost_words(change: Change) -> str:
    """A sentence with no label, as the price may be a gain."""
    return change.cost and as_sentence(change.cost)


def unused_levers(result: FitResult) -> list[str]:
    """Those with the same reason share a line."""
    by_reason: dict[str, list[str]] = {}
    for each in result.rejected:
        by_reason.setdefault(each.why, []).append(each.lever)
    return [f'{", ".join(levers)}: {why}' for why, levers in by_reason.items()]


def fit_warnings(result: FitResult) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*result.warnings, *estimate_warnings(result.after))))


def fit_assumptions(result: FitResult) -> tuple[str, ...]:
    recipe = [f'The recipe has {result.recipe}.'] if result.recipe else []
    return (*recipe, *result.after.assumptions)


def _machine(estimate: Estimate) -> str:
    card, gpus = estimate.target.card, estimate.target.gpus
    if card is None:
        return 'the target'
    return f'{gpus} x {card_words(card)}'.replace('x a card of ', 'x ')


def _shortfall(estimate: Estimate) -> str:
    needs, card, verdicts = [], estimate.target.card, estimate.verdicts

    def amount(part: str, need: PhaseEstimate | HostEstimate) -> str:
        least = f'between {format_mib(need.least_mib)} and ' * (verdicts[part] == 'tight')
        return least + format_mib(need.required_mib)

    for part, phase in estimate.phases.items():
        if card and part in estimate.overflows:
            over = f' ({format_mib(phase.required_mib - card.memory_mib)} too much)'
            over *= verdicts[part] == 'no'
            needs.append(f'{PHASE_NAMES[part]} needs {amount(part, phase)}{over}')
    if 'host' in estimate.overflows:
        limit = format_mib(estimate.target.host_memory_mib or 0)
        needs.append(f'host RAM needs {amount("host", estimate.host)} and has {limit}')
    return ' and '.join(needs)


def _overflow_details(estimate: Estimate) -> tuple[str, ...]:
    details = []
    if estimate.val and 'val' in estimate.overflows:
        if 'train' not in estimate.overflows:
            training = format_mib(estimate.training.required_mib)
            details.append(
                f'It is validation, not training, that overflows: training needs {training}.'
            )
        details += _largest_tensor('validation', estimate.val)
    if estimate.test and 'test' in estimate.overflows:
        details += _largest_tensor('testing', estimate.test)
    if estimate.overflows == ('host',):
        details.append('It is host RAM, not the GPU, that overflows.')
    elif estimate.target.gpus > 1:
        details.append('Each GPU holds its own model and batch, so their memory does not add up.')
    return tuple(details)


def _largest_tensor(name: str, phase: PhaseEstimate, verb: str = 'is') -> list[str]:
    return [
        f'The largest tensor in {name} {verb} {format_mib(tensor.mib)}: '
        f'{tensor_words(tensor)}, from {origin_words(tensor)}.'
        for tensor in phase.tensors[:1]
    ]


def _what_would_do(result: FitResult) -> list[str]:
    if result.after.overflows == ('host',):
        return [f'Ask for at least {format_mib(result.after.host.required_mib)} of host RAM.']
    advice = []
    if result.after.required_mib < result.before.required_mib:
        advice.append(f'With the closest plan, these would do: {_cards(result.after)}.')
    unchanged = result.before.required_mib
    advice.append(
        f'Unchanged it needs {format_mib(unchanged)}; these would do: {_cards(result.before)}.'
    )
    return advice


def _cards(estimate: Estimate) -> str:
    named = (f'{card.key} ({format_mib(card.memory_mib)})' for card in suggested_cards(estimate))
    return ', '.join(named) or 'no card that mmfit knows'
