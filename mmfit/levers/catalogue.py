"""Every lever in this folder, by name, in the order in which they are listed and applied."""

from __future__ import annotations

from typing import Callable, Collection

from mmfit.core.plugins import discover
from mmfit.levers.base import Lever, Part

LEVERS: dict[str, Lever] = {}
for _lever in sorted(discover('mmfit.levers', Lever), key=lambda lever: lever.order):
    if LEVERS.setdefault(_lever.name, _lever) is not _lever:
        raise ValueError(f'Two levers are called {_lever.name!r}.')
# Those with options of their own. The others follow from the batch size.
GRADED = {name: lever for name, lever in LEVERS.items() if lever.options}


def named(predicate: Callable[[Lever], object]) -> frozenset[str]:
    return frozenset(name for name, lever in LEVERS.items() if predicate(lever))


def clash(names: Collection[str]) -> tuple[str, str] | None:
    """Two of these levers that cannot be used together."""
    pairs = ((name, other) for name in sorted(names) for other in LEVERS[name].excludes)
    return next((pair for pair in pairs if pair[1] in names), None)


def relieving(part: Part) -> list[Lever]:
    """The graded levers for `part` in the order of trying: those that change results last."""
    levers = (lever for lever in GRADED.values() if lever.relieves == part)
    return sorted(levers, key=lambda lever: (lever.changes_results, not lever.tried_first))
