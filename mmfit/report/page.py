"""One self-contained HTML page: no scripts, and nothing fetched."""

from __future__ import annotations

from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from mmfit.core.difference import unscoped
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Estimate, FitResult, PhaseEstimate
from mmfit.core.units import format_mib
from mmfit.estimation.cards import common_cards
from mmfit.report import wording
from mmfit.report.batch_curve import BatchCurve
from mmfit.report.charts import batch_chart, step_chart
from mmfit.report.config_diff import config_diff
from mmfit.report.markup import Child, bullets, meter, section, table, tag
from mmfit.report.other_cards import cards_that_hold, spare_mib
from mmfit.report.time_words import time_lines

SIGNATURE = '<!DOCTYPE html>\n<!-- A report by mmfit. -->\n'
_TONES = {'fits': 'yes', 'tight': 'tight', 'no': 'no', None: 'plain'}
_LARGEST = 8


def estimate_page(estimate: Estimate, curve: BatchCurve, next_command: str) -> str:
    return _page(
        estimate,
        wording.estimate_verdict(estimate),
        next_command,
        bullets('Warnings', wording.estimate_warnings(estimate), 'warnings'),
        *_memory(estimate, curve),
        bullets('Assumed', estimate.assumptions),
    )


def fit_page(
    original: LoadedConfig, result: FitResult, curve: BatchCurve, next_command: str
) -> str:
    return _page(
        result.after,
        wording.fit_verdict(result),
        next_command,
        bullets('Notes', result.notes, 'warnings'),
        bullets('Warnings', wording.fit_warnings(result), 'warnings'),
        *_changes(original, result),
        *_memory(result.after, curve),
        section('The child config', tag('pre', '', result.text), css='wide')
        if result.text
        else None,
        bullets('Levers not used', wording.unused_levers(result)),
        bullets('Assumed', wording.fit_assumptions(result)),
    )


def _page(estimate: Estimate, verdict: wording.Summary, next_command: str, *sections: Child) -> str:
    header = tag(
        'header',
        f'wide {_TONES[verdict.tone]}',
        tag('p', 'quiet', wording.job_words(estimate)),
        tag('h1', '', verdict.headline),
        *(tag('p', '', it) for it in (*verdict.details, *verdict.outcome, *time_lines(estimate))),
        tag('pre', '', next_command) if next_command else None,
    )
    return whole_page(Path(estimate.config).name, header, *sections)


def whole_page(title: str, *parts: Child) -> str:
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    head = tag(
        'head',
        '',
        tag('meta', charset='utf-8'),
        Element('meta', name='viewport', content='width=device-width, initial-scale=1'),
        tag('meta', http_equiv='Content-Security-Policy', content=policy),
        tag('title', '', f'mmfit: {title}'),
        tag('style', '', Path(__file__).with_name('page.css').read_text(encoding='utf-8')),
    )
    html = tag('html', '', head, tag('body', '', tag('main', '', *parts)), lang='en')
    return SIGNATURE + tostring(html, encoding='unicode', method='html') + '\n'


def _changes(original: LoadedConfig, result: FitResult) -> list[Element]:
    if not result.changes:
        return []
    rows = [
        (
            change.lever,
            tag(
                'div',
                '',
                change.why,
                tag('mark', '', 'changes results') if change.changes_results else None,
                tag('div', 'quiet', wording.cost_words(change)) if change.cost else None,
            ),
            wording.saving_words(change),
        )
        for change in result.changes
    ]
    levers = table([('Lever', 'name'), ('What and why', ''), ('Saves', 'number')], rows)
    note = tag('p', 'quiet', "A lever's saving is what dropping it from this plan would add.")
    trees = (unscoped(it.tree, result.fitted.package_path) for it in (original, result.fitted))
    lines = (
        tag('span', 'came' if line.startswith('+') else 'went', f'{line}\n')
        for line in config_diff(*trees)
    )
    return [
        section('Changes' if result.usable else 'The closest plan', levers, note),
        section("The config's diff", tag('pre', 'diff', *lines)),
    ]


def _memory(estimate: Estimate, curve: BatchCurve) -> list[Element]:
    card = estimate.target.card
    phases = wording.phases(estimate)
    tightest = wording.tightest_phase(estimate)
    moments = [moment for _, phase in phases for moment in (phase.breakdown, *phase.timeline)]
    categories = [category for moment in moments for category in moment]

    def step(name: str, phase: PhaseEstimate) -> Element:
        return section(f'Memory over one {name} step', step_chart(phase, card, categories))

    return [
        step(*tightest),
        section('Memory against batch size', batch_chart(curve, card)),
        *_largest(*tightest),
        *(step(name, phase) for name, phase in phases if name != tightest[0]),
        _totals(estimate),
        _cards(estimate),
    ]


def _largest(name: str, phase: PhaseEstimate) -> list[Element]:
    most = max([1, *(mib for _, mib in phase.modules)])
    modules = [
        (module or '(outside any module)', meter(mib / most), format_mib(mib))
        for module, mib in phase.modules[:_LARGEST]
    ]
    tensors = [
        (
            tag(
                'div',
                '',
                wording.tensor_words(tensor),
                tag('div', 'quiet', wording.origin_words(tensor)),
            ),
            format_mib(tensor.mib),
        )
        for tensor in phase.tensors[: _LARGEST * 2 // 3]
    ]
    return [
        section(
            f'Largest modules at the {name} peak',
            table([('Module', ''), ('', 'bar'), ('Holds', 'number')], modules),
        ),
        section(
            f'Largest tensors at the {name} peak',
            table([('Tensor', ''), ('Size', 'number')], tensors),
        ),
    ]


def _totals(estimate: Estimate) -> Element:
    rows = [(name, shape, *sizes) for name, *sizes, shape in wording.totals(estimate)]
    columns = [('', 'name'), ('Worst input', ''), ('Allocated', 'number'), ('Required', 'number')]
    host = [(part, format_mib(mib)) for part, mib in estimate.host.breakdown.items()]
    return section(
        'Totals',
        table(columns, rows),
        tag('p', 'quiet', wording.ALLOCATED_AND_REQUIRED),
        table([('Host RAM', ''), (format_mib(estimate.host.required_mib), 'number')], host),
    )


def _cards(estimate: Estimate) -> Element:
    enough = cards_that_hold(estimate)
    common = common_cards()
    tiles = (
        tag(
            'li',
            _TONES['fits' if card in enough else 'no'],
            tag('b', '', card.name),
            tag('span', '', f'{format_mib(card.memory_mib)}, {_room(spare_mib(estimate, card))}'),
        )
        for card in common
    )
    others = ', '.join(card.key for card in enough if card not in common) or 'none'
    return section(
        'Which cards fit',
        tag('ul', 'cards', *tiles),
        tag('p', 'quiet', f'Others that are large enough: {others}.'),
        tag('p', 'quiet', 'Workspaces differ by card, so confirm a close one with --gpu.'),
        css='wide',
    )


def _room(mib: int) -> str:
    return f'{format_mib(abs(mib))} {"spare" if mib >= 0 else "short"}'
