"""The remedies, one file each. Any `Lever` in a module of this folder joins the catalogue.

A lever offers config edits in growing strengths and describes itself (see `base`). It never
states its saving: the planner traces the edited config, and checks that trace for hazards.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ('LEVER_NAMES', 'RESULT_CHANGING'):
        raise AttributeError(name)
    from mmfit.levers.catalogue import LEVERS, named

    return tuple(LEVERS) if name == 'LEVER_NAMES' else named(lambda lever: lever.changes_results)
