"""The page's charts, as inline SVG."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Sequence
from xml.etree.ElementTree import Element

from mmfit.core.job import Card
from mmfit.core.results import PhaseEstimate
from mmfit.core.units import format_mib
from mmfit.report.batch_curve import BatchCurve
from mmfit.report.markup import tag
from mmfit.report.wording import card_words

_WIDTH, _HEIGHT = 520, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 14, 10, 36
_COLOURS = 9  # .c0 to .c8 in page.css
# What stays through the step lies at the bottom. A category that is not here goes on top.
_STACKING = (
    'parameters',
    'optimizer',
    'ema',
    'ddp',
    'gradients',
    'inputs',
    'activations',
    'backward',
)


@dataclass(frozen=True)
class _Frame:
    most_x: float
    most_mib: float

    def x(self, value: float) -> float:
        return _LEFT + value / self.most_x * (_WIDTH - _LEFT - _RIGHT)

    def y(self, mib: float) -> float:
        return _HEIGHT - _BOTTOM - mib / self.most_mib * (_HEIGHT - _TOP - _BOTTOM)

    def points(self, pairs: Sequence[tuple[float, float]]) -> str:
        return ' '.join(f'{self.x(x):.1f},{self.y(mib):.1f}' for x, mib in pairs)


def step_chart(phase: PhaseEstimate, card: Card | None, categories: Sequence[str]) -> Element:
    """Memory over the step, stacked. `categories` has those of every chart, so colours agree."""
    moments = list(phase.timeline or [phase.breakdown])
    moments = moments * 2 if len(moments) == 1 else moments
    frame = _frame(len(moments) - 1, phase.required_mib, card)
    floor = [0] * len(moments)
    layers, legend = [], []
    for index, category in enumerate(dict.fromkeys((*_STACKING, *categories))):
        top = [mib + moment.get(category, 0) for mib, moment in zip(floor, moments)]
        if top == floor:
            continue
        colour = f'c{index % _COLOURS}'
        outline = frame.points([*enumerate(top), *reversed(list(enumerate(floor)))])
        layers.append(tag('polygon', colour, tag('title', '', category), points=outline))
        at_peak = format_mib(phase.breakdown.get(category, 0))
        legend.append(tag('li', '', tag('i', colour), f'{category} ', tag('b', '', at_peak)))
        floor = top
    needed = f'required {format_mib(phase.required_mib)}'
    layers.append(_level(frame, phase.required_mib, needed, 'need', at_end=True))
    overheads = ', '.join(
        f'{name} {format_mib(mib)}' for name, mib in phase.overheads.items() if mib
    )
    return tag(
        'figure',
        '',
        _plot(frame, 'allocations, in order', card, layers),
        tag('ul', 'legend', *legend),
        tag('figcaption', '', f'Sizes are at the peak. Required adds {overheads or "nothing"}.'),
    )


def batch_chart(curve: BatchCurve, card: Card | None) -> Element:
    points = list(curve.required_mib.items())
    frame = _frame(points[-1][0] * 1.05, max(curve.required_mib.values()), card)
    marks = [tag('polyline', 'curve', points=frame.points(points))]
    labelled = -math.inf
    for batch, mib in points:
        x = frame.x(batch)
        tone = 'plain' if card is None else 'yes' if mib <= card.memory_mib else 'no'
        tip = tag('title', '', f'batch {batch}: {format_mib(mib)}')
        radius = 6 if batch == curve.batch else 4
        marks.append(tag('circle', tone, tip, cx=x, cy=frame.y(mib), r=radius))
        if x - labelled > 24:
            marks.append(tag('text', 'middle', str(batch), x=x, y=_HEIGHT - _BOTTOM + 15))
            labelled = x
    legend = (tag('li', '', f'{batch}: ', tag('b', '', format_mib(mib))) for batch, mib in points)
    caption = 'Required for training, each point traced. The large point is this config.'
    caption += ''.join(f' No point at {batch}: {why}' for batch, why in curve.refused.items())
    return tag(
        'figure',
        '',
        _plot(frame, 'batch per GPU', card, marks),
        tag('ul', 'legend', *legend),
        tag('figcaption', '', caption),
    )


def _frame(most_x: float, most_mib: int, card: Card | None) -> _Frame:
    return _Frame(most_x, 1.1 * max(most_mib, card.memory_mib if card else 0, 1))


def _plot(frame: _Frame, x_title: str, card: Card | None, marks: list[Element]) -> Element:
    step = 2 ** max(0, math.ceil(math.log2(frame.most_mib / 6)))
    grid = []
    for mib in range(0, int(frame.most_mib) + 1, step):
        y = frame.y(mib)
        label = f'{mib // 1024} GiB' if step >= 1024 else f'{mib} MiB'
        grid.append(tag('line', 'grid', x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y))
        grid.append(tag('text', 'end', label, x=_LEFT - 6, y=y + 4))
    return tag(
        'svg',
        '',
        *grid,
        *marks,
        _level(frame, card.memory_mib, card_words(card), 'limit') if card else None,
        tag('text', 'middle', x_title, x=frame.x(frame.most_x / 2), y=_HEIGHT - 4),
        viewBox=f'0 0 {_WIDTH} {_HEIGHT}',
        role='img',
        aria_label=f'Memory against {x_title}',
    )


def _level(frame: _Frame, mib: int, label: str, css: str, at_end: bool = False) -> Element:
    y = frame.y(mib)
    x = _WIDTH - _RIGHT - 2 if at_end else _LEFT + 4
    return tag(
        'g',
        css,
        tag('line', '', x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y),
        tag('text', 'end' if at_end else '', label, x=x, y=y - 5),
    )
