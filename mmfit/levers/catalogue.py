"""Every lever in this folder, by name, in the order in which they are listed and applied."""

from __future__ import annotations

from typing import Callable

from mmfit.core.plugins import discover
from mmfit.levers.base import Lever

_FOUND = sorted(discover('mmfit.levers', Lever), key=lambda lever: lever.order)

LEVERS = {lever.name: lever for lever in _FOUND}
GRADED = {name: lever for name, lever in LEVERS.items() if lever.options}


def named(predicate: Callable[[Lever], object]) -> frozenset[str]:
    return frozenset(name for name, lever in LEVERS.items() if predicate(lever))
