"""Research code registers types that later releases of its package took in under the same name."""

from __future__ import annotations

import functools
import sys
from typing import Any

from mmfit.worker.missing.imports import is_pinned, is_users

replaced: dict[str, None] = {}


def let_own_types_win() -> None:
    """Only over a pinned package, which merely stands for the release that the user has."""
    for module in ('mmcv.utils.registry', 'mmengine.registry.registry'):
        if sys.modules.get(module):
            _yield_to_users(sys.modules[module].Registry)


@functools.lru_cache(maxsize=None)
def _yield_to_users(registry_class: Any) -> None:
    register = registry_class._register_module

    def _register_module(self: Any, *args: Any, **options: Any) -> None:
        try:
            register(self, *args, **options)
        except KeyError:
            new = options.get('module') or options.get('module_class') or args[0]
            name = options.get('module_name') or new.__name__
            old = self.module_dict.get(name) if isinstance(name, str) else None
            if not (old and is_pinned(_file_of(old)) and is_users(_file_of(new))):
                raise
            replaced[name] = None
            register(self, *args, **{**options, 'force': True})

    registry_class._register_module = _register_module


def _file_of(kind: Any) -> str:
    return getattr(sys.modules.get(kind.__module__), '__file__', None) or '<'
