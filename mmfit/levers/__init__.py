"""The remedies, one file each. Each module ends with a `LEVER` (see `base`)."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ('LEVER_NAMES', 'RESULT_CHANGING'):
        raise AttributeError(name)
    from mmfit.levers.catalogue import LEVERS, named

    return tuple(LEVERS) if name == 'LEVER_NAMES' else named(lambda lever: lever.changes_results)
