"""Start a worker: `python bootstrap.py LAYOUT [SCRIPT ARG...]`.

The worker's Python usually has neither mmfit nor the model code, and the folders that do have
them also hold another torch. So modules are lent one by one, as LAYOUT (JSON) says. This file
runs by path and imports nothing of mmfit's until that is arranged.
"""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import re
import runpy
import signal
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source
from types import CodeType
from typing import Any, BinaryIO, Iterable, Sequence

_VERSION_GUARD = re.compile(rb'^\s*assert\b.*\bmm\w*version', re.IGNORECASE | re.MULTILINE)


class _GuestLoader(SourceFileLoader):
    """Loads code from outside this Python, and keeps its bytecode out of the user's folders."""

    bytecode_folder: str | None = None

    def get_code(self, fullname: str) -> CodeType | None:
        previous, sys.pycache_prefix = sys.pycache_prefix, self.bytecode_folder
        try:
            return super().get_code(fullname)
        finally:
            sys.pycache_prefix = previous


def _survive_damaged_bytecode() -> None:
    """Python fails on a cached file that is cut short, though it could compile the source."""
    from_cache = SourceFileLoader.get_code

    def get_code(loader: Any, fullname: str) -> CodeType | None:
        try:
            return from_cache(loader, fullname)
        except (EOFError, ValueError, TypeError, ImportError):
            with contextlib.suppress(OSError):
                os.unlink(cache_from_source(loader.path))
            return loader.source_to_code(loader.get_data(loader.path), loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _skip_version_guards(packages: Sequence[str]) -> None:
    """A package's `__init__` asserts that mmcv and its kin are no newer than the package."""
    with_asserts = SourceFileLoader.get_code

    def get_code(loader: Any, fullname: str) -> CodeType | None:
        if '.' not in fullname and loader.is_package(fullname):
            source = loader.get_data(loader.path)
            if fullname in packages or _VERSION_GUARD.search(source):
                return compile(source, loader.path, 'exec', dont_inherit=True, optimize=1)
        return with_asserts(loader, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _as_guest(spec: ModuleSpec | None) -> ModuleSpec | None:
    if spec is not None and type(spec.loader) is SourceFileLoader:
        spec.loader = _GuestLoader(spec.loader.name, spec.loader.path)
    return spec


class _PlacedModules:
    """Finds each module of the layout in its own folder, ahead of any installed copy."""

    def __init__(self, folders: dict[str, str], guests: set[str]) -> None:
        self.folders = folders
        self.guests = guests

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if name in self.folders:
            spec = PathFinder.find_spec(name, [self.folders[name]])
            if spec is not None and spec.origin is None and spec.submodule_search_locations:
                # A namespace package would look itself up again on sys.path.
                spec.submodule_search_locations = list(spec.submodule_search_locations)
        elif path is not None and name.partition('.')[0] in self.guests:
            spec = PathFinder.find_spec(name, path)
        else:
            return None
        return _as_guest(spec) if name.partition('.')[0] in self.guests else spec


class _LentModules:
    """The last resort for an import in the user's code: the environment that they train in.

    Libraries get no such help, or torch would pick up another torch's optional parts.
    """

    def __init__(self, folders: list[str], guests: set[str], user_folders: list[str]) -> None:
        self.folders = folders
        self.guests = guests
        self.user_folders = tuple(os.path.join(folder, '') for folder in user_folders)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if path is not None or not self._asked_by_user_code():
            return None
        spec = PathFinder.find_spec(name, self.folders)
        if spec is not None:
            self.guests.add(name)
        return _as_guest(spec)

    def find_distributions(self, context: Any) -> Iterable[Any]:
        """A lent package may read its own version from its distribution's metadata."""
        if not (context.name and self._asked_by_user_code()):
            return ()
        # Not PathFinder, whose method the importlib_metadata backport deletes.
        from importlib.metadata import MetadataPathFinder

        wanted = type(context)(name=context.name, path=self.folders)
        return MetadataPathFinder().find_distributions(wanted)

    def _asked_by_user_code(self) -> bool:
        frame: Any = sys._getframe(2)
        while frame and frame.f_globals.get('__name__', '').lstrip('_').startswith(
            ('importlib', 'frozen_importlib', 'mmfit.worker.missing')
        ):
            frame = frame.f_back
        if frame is None:
            return False
        module = frame.f_globals.get('__name__')
        if module is None:  # a config file
            return True
        file = frame.f_code.co_filename
        in_project = file.startswith(self.user_folders) and 'site-packages' not in file
        return in_project or module.partition('.')[0] in self.guests - {'mmfit'}


def arrange(layout: dict[str, Any]) -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    installed = [index for index, entry in enumerate(sys.path) if entry.endswith('-packages')]
    first_installed = installed[0] if installed else len(sys.path)
    sys.path[first_installed:first_installed] = layout['roots']
    sys.path.extend(layout['stacks'])
    for name in layout['hidden']:
        sys.modules[name] = None  # type: ignore[assignment]
    guests = set(layout['guests'])
    _GuestLoader.bytecode_folder = layout['bytecode']
    _skip_version_guards(layout['packages'])
    sys.meta_path.insert(0, _PlacedModules(dict(layout['modules']), guests))
    sys.meta_path.append(_LentModules(layout['lender_path'], guests, layout['roots']))


def _take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep the pipes private, so that nothing the user's code prints or reads can touch them."""
    requests, replies = os.fdopen(os.dup(0), 'rb'), os.fdopen(os.dup(1), 'wb')
    with open(os.devnull, 'rb') as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, replies


def main() -> None:
    layout = json.loads(sys.argv[1])
    _survive_damaged_bytecode()
    arrange(layout)

    from mmfit.worker.missing.imports import configure

    configure(layout['stacks'], layout['lender_path'], layout['vouched_for'])
    if len(sys.argv) > 2:
        del sys.argv[:2]
        sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
        runpy.run_path(sys.argv[0], run_name='__main__')
        return
    del sys.argv[1:]
    requests, replies = _take_standard_streams()
    faulthandler.enable(all_threads=False)
    with contextlib.suppress(AttributeError):  # not on Windows
        faulthandler.register(signal.SIGUSR1)

    from mmfit.worker.recorder import Recorder
    from mmfit.worker.server import serve

    serve(requests, replies, Recorder(layout['stacks'], layout['lender_path']))


if __name__ == '__main__':
    main()
