"""What `estimate` and `fit` say, in the order of reading, and what matters most of it."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable

from mmfit.core.results import Change, Estimate, FitResult
from mmfit.core.units import format_mib
from mmfit.report import wording
from mmfit.report.screen import Entry
from mmfit.report.time_words import time_lines

TONES = {'fits': 'green', 'tight': 'yellow', 'no': 'red', None: 'cyan'}
# Rank 0 is the verdict, the outcome and the time. Each list then counts from 1, so that the lists
# take turns and a long one crowds out no other.
_COMMAND_RANK = 1.5
_DETAIL_RANK = 2.5
_MEMORY_RANK = 500
_LARGEST_PARTS = 3


def estimate_answer(estimate: Estimate) -> list[Entry]:
    verdict = wording.estimate_verdict(estimate)
    return [*_opening(verdict, estimate), *_warnings(wording.estimate_warnings(estimate))]


def fit_answer(result: FitResult) -> list[Entry]:
    return [
        *_opening(wording.fit_verdict(result), result.after),
        *_in_turn(Entry(note, kind='note') for note in result.notes),
        *_warnings(wording.fit_warnings(result)),
        *_changes(result),
    ]


def next_step(command: str) -> list[Entry]:
    entry = Entry(command, _COMMAND_RANK, 'command', 'cyan', 'Next', '  ', whole=True)
    return [entry] if command else []


def memory_in_brief(estimate: Estimate) -> list[Entry]:
    tightest, peak = wording.tightest_phase(estimate)
    rows = [
        (
            name,
            it.required_mib,
            f'{format_mib(it.allocated_mib)} allocated, at {wording.shape_words(it.input_shape)}',
        )
        for name, it in wording.every_phase(estimate)
    ]
    rows.append(('host RAM', estimate.host.required_mib, ''))
    entries = [
        Entry(words, lead=f'  {name:<10} {format_mib(mib):>9}  ') for name, mib, words in rows
    ]
    parts = sorted({**peak.breakdown, **peak.overheads}.items(), key=lambda part: -part[1])
    largest = ', '.join(f'{name} {format_mib(mib)}' for name, mib in parts[:_LARGEST_PARTS])
    below = 1 + [name for name, _, _ in rows].index(tightest)
    entries.insert(below, Entry(f'mostly {largest}', style='dim', lead='    '))
    heading = f'Required by {wording.job_words(estimate)}'
    return [replace(entry, rank=_MEMORY_RANK, heading=heading) for entry in entries]


def _opening(verdict: wording.Summary, estimate: Estimate) -> list[Entry]:
    doubts = wording.doubts(estimate)
    details = (Entry(each) for each in verdict.details if each not in doubts)
    return [
        Entry(verdict.headline, style=f'bold {TONES[verdict.tone]}'),
        *_in_turn(Entry(doubt, kind='doubt') for doubt in doubts),
        *_in_turn(details, _DETAIL_RANK),
        *map(Entry, verdict.outcome),
        *_in_turn(map(Entry, time_lines(estimate)), 0),
    ]


def _warnings(warnings: Iterable[str]) -> list[Entry]:
    return _in_turn(
        Entry(each, kind='warning', style='yellow', lead='Warning: ') for each in warnings
    )


def _changes(result: FitResult) -> list[Entry]:
    title = 'Changes' if result.usable else 'The closest plan'
    names = max((len(change.lever) for change in result.changes), default=0)
    savings = [wording.saving_words(change) for change in result.changes]
    figures = max((len(each) for each in savings if each), default=0)
    if figures:
        names = max(names, len(title) - 2)
        title = f'{title:<{names + 2}}  {"Saves":>{figures}}'

    def entry(change: Change, saving: str) -> Entry:
        price = ['CHANGES RESULTS.'] * change.changes_results + [wording.cost_words(change)]
        brief = ' '.join(price).strip()
        return Entry(
            f'{change.why} {brief}'.strip(),
            kind='change',
            style='yellow' if change.changes_results else '',
            heading=title,
            lead=f'  {change.lever:<{names}}  ' + f'{saving:>{figures}}  ' * bool(figures),
            brief=brief or None,
            brief_rows=2 if brief else 1,
        )

    # A change takes one row in brief, and a warning two or three.
    return _in_turn(map(entry, result.changes, savings), step=0.5)


def _in_turn(entries: Iterable[Entry], first: float = 1, step: float = 1) -> list[Entry]:
    return [replace(entry, rank=first + step * index) for index, entry in enumerate(entries)]
