"""Answer model code that probes for a package by asking for its version."""

from __future__ import annotations

import functools
from importlib import metadata
from typing import Any

from mmfit.worker.missing import extensions
from mmfit.worker.missing.imports import answer_probe

_MODULES = {module.lower(): module for module in extensions.REPLACED}


class _Followed(metadata.Distribution):
    """A kernel package, in the release that its rules follow."""

    def __init__(self, module: str) -> None:
        self._text = f'Name: {module}\nVersion: {extensions.FOLLOWED_RELEASES.get(module, "1.0")}\n'

    def read_text(self, filename: Any) -> str | None:
        return self._text if filename == 'METADATA' else None

    def locate_file(self, path: Any) -> Any:
        return path


@functools.lru_cache(maxsize=None)
def watch_versions() -> None:
    find = metadata.Distribution.from_name

    def from_name(name: str) -> metadata.Distribution:
        module = name.replace('-', '_')
        kernel = _MODULES.get(module.lower())
        is_there = answer_probe(kernel) if kernel else None
        if is_there is False:  # although the worker may have a copy
            raise metadata.PackageNotFoundError(name)
        try:
            return find(name)
        except metadata.PackageNotFoundError:
            if kernel and is_there:
                return _Followed(kernel)
            answer_probe(module)
            raise

    metadata.Distribution.from_name = staticmethod(from_name)  # type: ignore[method-assign]
