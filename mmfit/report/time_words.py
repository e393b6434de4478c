"""Times as rough figures."""

from __future__ import annotations

from mmfit.core.results import Estimate
from mmfit.estimation.pace import LIKELY_RANGE

_BOUNDS = {
    'gpu': '',
    'launch': 'The card mostly waits for Python, so a faster one would gain little.',
    'loader': 'The data loader sets the pace, as timed on this machine. More workers or smaller '
    'files would help, and a faster card would not.',
}
# Each unit's seconds, and from how many seconds on it is used.
_UNITS = {'days': (86400, 72 * 3600), 'h': (3600, 5400), 'min': (60, 90), 's': (1, 0.1)}
_BLINK_S = 60  # a shorter run is mostly its start-up, which is not estimated


def time_lines(estimate: Estimate) -> list[str]:
    time = estimate.time
    if time is None or estimate.verdict == 'no':
        return []
    line = f'Time: about {_span(time.iteration_s)} an iteration'
    total = None if time.total_hours is None else 3600 * time.total_hours
    if total is None:
        line += f' (likely {_likely(time.iteration_s)}).'
    elif total < _BLINK_S:
        line += ', and under a minute in all.'
    else:
        line += f', and {_span(total)} in all (likely {_likely(total)}).'
    return [line, *filter(None, [_BOUNDS[time.bound]])]


def duration(hours: float) -> str:
    return '<1 min' if 3600 * hours < _BLINK_S else _span(3600 * hours)


def _unit(seconds: float) -> tuple[str, float]:
    units = ((name, size) for name, (size, least) in _UNITS.items() if seconds >= least)
    return next(units, ('ms', 0.001))


def _span(seconds: float) -> str:
    name, size = _unit(seconds)
    return f'{rough(seconds / size)} {name}'


def _likely(seconds: float) -> str:
    name, size = _unit(seconds)
    low, high = (rough(factor * seconds / size) for factor in LIKELY_RANGE)
    return f'{low} to {high} {name}'


def rough(number: float) -> str:
    """Two significant digits, and no exponent."""
    return f'{float(f"{number:.2g}"):,f}'.rstrip('0').rstrip('.')
