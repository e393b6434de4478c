"""Reports for the terminal: the verdict, what fills the card, and what to run next."""

from __future__ import annotations

import sys
from dataclasses import replace
from itertools import cycle
from typing import Iterable, Sequence, Sized, TextIO

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from mmfit.core.errors import MMFitError
from mmfit.core.results import Estimate, FitResult, PhaseEstimate
from mmfit.core.units import format_mib
from mmfit.report import wording
from mmfit.report.answers import TONES, estimate_answer, fit_answer, memory_in_brief, next_step
from mmfit.report.console import make_console, print_table
from mmfit.report.escaping import printable
from mmfit.report.screen import Entry, counted, headed, shortened

_COLOURS = ('blue', 'cyan', 'magenta', 'green', 'yellow', 'bright_red', 'bright_blue')
_MARKS = '#=%*+@&$o'  # tell the parts of a bar apart without colour
_BAR_CELLS = 60
_LARGEST = 5


def print_estimate(estimate: Estimate, next_command: str, verbose: bool = False) -> None:
    out, answer, ending = Printer(), estimate_answer(estimate), next_step(next_command)
    if verbose:
        out.entries(answer)
        out.memory(estimate)
        out.entries(_listed('Assumed', estimate.assumptions))
    else:
        more = _more(assumption=estimate.assumptions)
        answer, ending = shortened([*answer, *memory_in_brief(estimate)], ending, more, out.stream)
        out.entries(answer)
    out.entries(ending)


def print_fit(result: FitResult, next_command: str, verbose: bool = False) -> None:
    out, answer, ending = Printer(), fit_answer(result), next_step(next_command)
    assumptions = wording.fit_assumptions(result)
    if verbose:
        out.entries([*answer, *_listed('Not used', wording.unused_levers(result))])
        out.memory(result.after)
        out.entries(_listed('Assumed', assumptions))
    else:
        more = _more(unused_lever=result.rejected, assumption=assumptions)
        answer, ending = shortened(answer, ending, more, out.stream)
        out.entries(answer)
    if result.usable and result.text and not result.output:  # --dry-run asks for it
        out.heading('The config that would be written')
        out.line(result.text.rstrip('\n'))
    out.entries(ending)


def _more(**lists: Sized) -> list[str]:
    """What only -v shows."""
    counts = (counted(len(it), noun.replace('_', ' ')) for noun, it in lists.items() if len(it))
    return [*counts, 'what fills the card']


def _listed(heading: str, items: Iterable[str]) -> list[Entry]:
    return [Entry(item, heading=heading, lead='  - ') for item in items]


def print_check(
    name: str,
    outcome: Estimate | MMFitError,
    stream: TextIO,
    fault: str = '',
    allow_tight: bool = False,
) -> None:
    """One line for one file. With a `fault` it fails even if it fits."""
    if isinstance(outcome, MMFitError):
        label, summary = ('ERROR', 'bold red'), str(outcome)
    else:
        passes = outcome.passes(allow_tight) and not fault
        label = ('ok   ', TONES[outcome.verdict]) if passes else ('FAIL ', 'bold red')
        doubts = wording.doubts(outcome)
        summary = ' '.join([wording.estimate_verdict(outcome).headline, *doubts])
        summary += ''.join(f' Warning: {each}' for each in outcome.warnings if each not in summary)
    out = Printer(stream)
    line = out.text(' '.join(map(str.strip, f'{name}: {summary} {fault}'.splitlines())))
    out.console.print(Text.assemble(label, ' ', line), soft_wrap=True)


class Printer:
    def __init__(self, stream: TextIO | None = None) -> None:
        self.stream = stream or sys.stdout
        self.console = make_console(self.stream)

    def text(self, words: str, style: str = '') -> Text:
        return Text(printable(words, self.console.file), style)

    def line(self, words: str, style: str = '') -> None:
        # Left for the terminal to wrap, so that a path or a command can be copied whole.
        self.console.print(self.text(words, style), soft_wrap=True)

    def heading(self, words: str) -> None:
        self.line(f'\n{words}', 'bold')

    def table(self, columns: str, rows: Iterable[Sequence[str | Text]]) -> None:
        """`columns` has an l or an r for each column's alignment."""
        table = Table.grid(padding=(0, 2))
        for side in columns:
            right = side == 'r'
            table.add_column(justify='right' if right else 'left', no_wrap=right, overflow='fold')
        for row in rows:
            table.add_row(*(self.text(cell) if isinstance(cell, str) else cell for cell in row))
        print_table(self.console, Padding.indent(table, 2))

    def items(
        self, heading: str, items: Sequence[str], style: str = '', bullet: str = '- '
    ) -> None:
        if items:
            self.heading(heading)
        for item in items:
            self.line(f'  {bullet}{item}', style)

    def entries(self, entries: Iterable[Entry]) -> None:
        """Broken between words in a terminal. In a pipe each stays one line, for grep."""
        width = self.console.width if self.stream.isatty() else None
        for entry in headed(entries):
            spelled = replace(entry, text=printable(entry.text, self.stream))
            self.line('\n'.join(spelled.rows(width)), entry.style)

    def memory(self, estimate: Estimate) -> None:
        name, phase = wording.tightest_phase(estimate)
        card = estimate.target.card
        self.heading(f'What fills the card in {name}')
        self._bar(phase, card.memory_mib if card else None)
        if phase.modules:
            self.heading('Who holds the most at that peak')
        largest = phase.modules[:_LARGEST]
        self.table(
            'rl', [(format_mib(mib), module or '(outside any module)') for module, mib in largest]
        )
        self.heading(wording.job_words(estimate))
        columns = titles('', 'Allocated', 'Required', 'Worst input')
        host = ('host RAM', '', f'{estimate.host.required_mib} MiB', '')
        self.table('lrrl', [columns, *wording.totals(estimate), host])
        self.entries([Entry(wording.ALLOCATED_AND_REQUIRED, style='dim', lead='  ')])

    def _bar(self, phase: PhaseEstimate, card_mib: int | None) -> None:
        solid = self.console.color_system is not None and not self.console.options.ascii_only
        parts = [
            (name, mib, Text('█' if solid else mark, colour))
            for (name, mib), mark, colour in zip(
                (part for part in phase.breakdown.items() if part[1] > 0),
                cycle(_MARKS),
                cycle(_COLOURS),
            )
        ]
        overheads = ', '.join(f'{name} {mib}' for name, mib in phase.overheads.items() if mib)
        overhead_mib = phase.required_mib - phase.allocated_mib
        parts.append(
            (f'overhead ({overheads})', overhead_mib, Text('▒' if solid else ':', 'white'))
        )

        width = max(10, min(_BAR_CELLS, self.console.width - 6))
        per_cell = max(phase.required_mib, card_mib or 0, 1) / width
        cells: list[Text] = []
        filled = 0
        for _, mib, cell in parts:
            filled += mib
            cells += [cell] * (round(filled / per_cell) - len(cells))
        cells += [Text('.', 'dim')] * (width - len(cells))
        limit = round(card_mib / per_cell) if card_mib else width
        self.console.print(Text.assemble('  [', *cells[:limit], (']', 'bold'), *cells[limit:]))

        rows: list[Sequence[str | Text]] = [
            (cell, format_mib(mib), name) for name, mib, cell in parts
        ]
        if card_mib and card_mib >= phase.required_mib:
            rows.append((Text('.', 'dim'), format_mib(card_mib - phase.required_mib), 'free'))
        elif card_mib:
            rows.append((']', format_mib(card_mib), 'the end of the card'))
        self.table('lrl', rows)


def titles(*words: str) -> list[str | Text]:
    return [Text(title, 'dim') for title in words]
