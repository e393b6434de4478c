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
_HOURS_FROM, _DAYS_FROM = 1.5, 72


def time_lines(estimate: Estimate) -> list[str]:
    time = estimate.time
    if time is None or estimate.verdict == 'no':
        return []
    low, high = LIKELY_RANGE
    each = f'{rough(time.iteration_s)} s an iteration'
    if time.total_hours is None:
        spread = f'{rough(low * time.iteration_s)} to {rough(high * time.iteration_s)}'
        line = f'Time: about {each} (likely {spread}).'
    else:
        spread = ' to '.join(duration(factor * time.total_hours) for factor in (low, high))
        line = f'Time: about {each}, and {duration(time.total_hours)} in all (likely {spread}).'
    return [line, *filter(None, [_BOUNDS[time.bound]])]


def duration(hours: float) -> str:
    if hours >= _DAYS_FROM:
        return f'{rough(hours / 24)} days'
    return f'{rough(hours)} h' if hours >= _HOURS_FROM else f'{rough(60 * hours)} min'


def rough(number: float) -> str:
    """Two significant digits, and no exponent."""
    return f'{float(f"{number:.2g}"):,f}'.rstrip('0').rstrip('.')
