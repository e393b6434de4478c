"""`mmfit compare` for the terminal, and as a page."""

from __future__ import annotations

from itertools import groupby
from typing import Callable, Sequence
from xml.etree.ElementTree import Element

from mmfit.config import dialect_for
from mmfit.core.results import Comparison
from mmfit.core.units import format_mib
from mmfit.levers.catalogue import GRADED
from mmfit.report.markup import bullets, meter, section, table, tag
from mmfit.report.page import whole_page
from mmfit.report.terminal import Printer, titles
from mmfit.report.time_words import duration, rough

_COLUMNS = ('Card', 'Plan', 'Needs', 'Max batch', 'Samples/s', 'Time', 'Cost')
_LEGEND = (
    'Each plan is the fastest that keeps the results; `mmfit fit --fastest` writes it. Max batch '
    'is without levers. Times are rough, and leave out validation.'
)
_VERDICTS = {'no': 'nothing fits', 'tight': 'tight'}


def print_comparison(rows: Sequence[Comparison]) -> None:
    out = Printer()
    for config, some in groupby(rows, key=lambda row: row.config):
        out.heading(config)
        out.table('llrrrrr', [titles(*_COLUMNS), *map(_cells, some)])
    out.items('Warnings', _remarks(rows), 'yellow')
    out.line(f'\n{_LEGEND}', 'dim')


def comparison_page(rows: Sequence[Comparison]) -> str:
    columns = [(title, 'number' if index > 1 else '') for index, title in enumerate(_COLUMNS)]
    listed = table([('Config', ''), *columns], [(row.config, *_cells(row)) for row in rows])
    return whole_page(
        'comparison',
        tag('header', 'wide plain', tag('h1', '', 'Configs and cards'), tag('p', 'quiet', _LEGEND)),
        section('Plans', listed, css='wide'),
        _bars('Samples a second', rows, _samples_per_s, rough),
        _bars('Time for the run', rows, _hours, duration),
        _bars('Cost of the run', rows, lambda row: row.cost, rough),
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


def _cells(row: Comparison) -> list[str]:
    time = row.time
    return [
        row.gpu,
        _plan_words(row),
        format_mib(row.plan.after.required_mib) if row.plan else '-',
        str(row.largest_batch or '-'),
        rough(time.samples_per_s) if time else '-',
        duration(time.total_hours) if time and time.total_hours else '-',
        '-' if row.cost is None else rough(row.cost),
    ]


def _plan_words(row: Comparison) -> str:
    if row.plan is None:
        return 'error'
    doubt = _VERDICTS.get(row.plan.after.verdict or '')
    if not row.plan.usable:
        return doubt or ''
    settings = dialect_for(row.plan.fitted).settings()
    steps = f' x {settings.accumulation}' if settings.accumulation > 1 else ''
    batch = f'batch {settings.train_batch}{steps}'
    others = [change.lever for change in row.changes if change.lever in GRADED]
    return ', '.join([batch, *others]) + f' ({doubt})' * bool(doubt)


def _remarks(rows: Sequence[Comparison]) -> list[str]:
    """What a row cannot say, once for each config."""
    remarks = []
    for row in rows:
        said = [row.error] if row.plan is None else [*row.plan.after.depends_on, *row.plan.warnings]
        if row.time and row.time.bound == 'loader':
            said.append('The data loader sets the pace, as timed on this machine.')
        remarks += [f'{row.config}: {" ".join(each.split())}' for each in said]
    return list(dict.fromkeys(remarks))
