"""`mmfit compare` for the terminal, a notebook and a page."""

from __future__ import annotations

from collections import Counter
from itertools import groupby
from typing import Callable, List, Sequence
from xml.etree.ElementTree import Element, tostring

from mmfit.config import dialect_for
from mmfit.core.brief import for_notebook
from mmfit.core.results import Comparison
from mmfit.core.units import format_mib
from mmfit.levers.catalogue import GRADED
from mmfit.report.markup import bullets, meter, section, table, tag
from mmfit.report.page import whole_page
from mmfit.report.screen import Entry
from mmfit.report.terminal import Printer, titles
from mmfit.report.time_words import duration, rough
from mmfit.report.wording import fit_warnings

_LEGEND = (
    'Each plan is the fastest that keeps the results, as batch per GPU x steps of accumulation, '
    'and levers; `mmfit fit --fastest` writes it. Max batch is without levers. Times are rough, '
    'and leave out validation.'
)
_WORDS = ('Card', 'Plan')  # the other columns hold figures
_VERDICTS = {'no': 'nothing fits', 'tight': 'tight'}


def print_comparison(rows: Sequence[Comparison]) -> None:
    out, columns = Printer(), _columns(rows)
    # Titles on two lines leave the plan room at 80 columns.
    words = [title.rpartition(' ')[::2] for title in columns]
    heads = [titles(*line) for line in zip(*words) if any(line)]
    sides = ''.join('l' if title in _WORDS else 'r' for title in columns)
    for index, (config, some) in enumerate(groupby(rows, key=lambda row: row.config)):
        out.line('\n' * bool(index) + config, 'bold')
        out.table(sides, [*heads, *(_cells(row, columns) for row in some)])
    remarks = [Entry(it, style='yellow', heading='Warnings', lead='  - ') for it in _remarks(rows)]
    out.entries([*remarks, Entry(_LEGEND, style='dim', heading='')])


class ComparisonRows(List[Comparison]):
    """A list that a notebook shows as the command's table."""

    def _repr_html_(self) -> str | None:
        if not self:
            return None
        remarks = bullets('Warnings', _remarks(self))
        view = tag('div', '', _plans(self), remarks, tag('p', '', _LEGEND))
        return for_notebook(tostring(view, encoding='unicode', method='html'))


def _plans(rows: Sequence[Comparison]) -> Element:
    columns = _columns(rows)
    heads = [(it.replace(' /', '/'), 'words' if it in _WORDS else 'number') for it in columns]
    return table([('Config', ''), *heads], [(row.config, *_cells(row, columns)) for row in rows])


def comparison_page(rows: Sequence[Comparison]) -> str:
    return whole_page(
        'comparison',
        tag('header', 'wide plain', tag('h1', '', 'Configs and cards'), tag('p', 'quiet', _LEGEND)),
        section('Plans', _plans(rows), css='wide'),
        _bars('Samples a second', rows, _samples_per_s, rough),
        _bars('Time for the run', rows, _hours, duration),
        _bars('Cost of the run', rows, lambda row: row.cost, _money),
        _bars('Largest batch', rows, lambda row: row.largest_batch, str),
        bullets('Warnings', _remarks(rows), 'warnings'),
    )


def _samples_per_s(row: Comparison) -> float | None:
    return row.time.samples_per_s if row.time else None


def _hours(row: Comparison) -> float | None:
    return row.time.total_hours if row.time else None


def _bars(
    title: str,
    rows: Sequence[Comparison],
    measure: Callable[[Comparison], float | None],
    words: Callable[[float], str],
) -> Element | None:
    values = [(f'{row.config} on {row.gpu}', measure(row) or 0) for row in rows]
    most = max(value for _, value in values)
    bars = [(label, meter(value / most), words(value)) for label, value in values if value]
    return section(title, table([('', ''), ('', 'bar'), ('', 'number')], bars)) if bars else None


def _columns(rows: Sequence[Comparison]) -> list[str]:
    """The titles of those that any row has something for."""
    filled = [_by_column(row) for row in rows]
    return [title for title in filled[0] if any(each[title] for each in filled)]


def _cells(row: Comparison, columns: Sequence[str]) -> list[str]:
    figures = _by_column(row)
    return [figures[title] or '-' for title in columns]


def _by_column(row: Comparison) -> dict[str, str]:
    time = row.time
    return {
        'Card': row.gpu,
        'Needs': format_mib(row.plan.after.required_mib) if row.plan else '',
        'Max batch': str(row.largest_batch or ''),
        'Samples /s': rough(time.samples_per_s) if time else '',
        'Time': duration(time.total_hours) if time and time.total_hours else '',
        'Cost': '' if row.cost is None else _money(row.cost),
        'Plan': _plan_words(row),
    }


def _money(cost: float) -> str:
    if 0 < cost < 0.01:
        return '<0.01'
    return rough(cost) if cost >= 10 else f'{float(f"{cost:.2g}"):.2f}'


def _plan_words(row: Comparison) -> str:
    if row.plan is None:
        return 'error'
    doubt = _VERDICTS.get(row.plan.after.verdict or '')
    if not row.plan.usable:
        return doubt or ''
    settings = dialect_for(row.plan.fitted).settings()
    batch = f'{settings.train_batch} x {settings.accumulation}'
    others = [change.lever for change in row.changes if change.lever in GRADED]
    return ', '.join([batch, *others]) + f' ({doubt})' * bool(doubt)


def _remarks(rows: Sequence[Comparison]) -> list[str]:
    """What a row cannot say, once for each config, with the cards unless it holds for all."""
    cards: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        said = [row.error]
        if row.plan:
            said = [*row.plan.after.depends_on, *fit_warnings(row.plan)]
        if row.time and row.time.bound == 'loader':
            said.append('The data loader sets the pace, as timed on this machine.')
        for each in dict.fromkeys(said):
            cards.setdefault((row.config, ' '.join(each.split())), []).append(row.gpu)
    count = Counter(row.config for row in rows)
    return [
        config + f' on {", ".join(some)}' * (len(some) < count[config]) + f': {words}'
        for (config, words), some in cards.items()
    ]
