"""Say where a Python finds some modules, importing none: `python probe.py NAME...`."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from typing import Any, Iterable


def locate(name: str) -> str | None:
    """The folder of a top-level package, or the file of a module."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if spec.submodule_search_locations:
        return os.path.abspath(next(iter(spec.submodule_search_locations)))
    return os.path.abspath(spec.origin) if spec.has_location and spec.origin else None


def describe(names: Iterable[str]) -> dict[str, Any]:
    return {
        'version': sys.version,
        'path': [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)],
        'modules': {name: locate(name) for name in names},
    }


if __name__ == '__main__':
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    if sys.version_info < (3, 8):  # noqa: UP036
        sys.exit('it is older than 3.8')
    print('\n' + json.dumps(describe(sys.argv[1:])))
