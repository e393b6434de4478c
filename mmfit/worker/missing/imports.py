"""Watch the import statements of model code.

Only the statement gets a stand-in. `sys.modules`, `find_spec` and `import_module` stay truthful, so
code that probes for a package, or guards its import, sees that it is missing.
"""

from __future__ import annotations

import builtins
import dis
import functools
import importlib.util
import os
import re
import sys
import types
from typing import Any, Iterator, Sequence

from mmfit.packages import NAMES
from mmfit.worker.missing.guards import is_guarded
from mmfit.worker.missing.stand_ins import FailedImport, StandIn

_MMFIT = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), '')
_INSTALLED = re.compile(r'[/\\](site|dist)-packages[/\\]')
_IMPORT_STATEMENT = dis.opmap['IMPORT_NAME']
_real_import = builtins.__import__
_library_folders = [os.path.join(os.path.dirname(os.__file__), ''), _MMFIT, '<']
_model_packages = set(NAMES)

stood_in: list[FailedImport] = []


def add_libraries(folders: Sequence[str]) -> None:
    _library_folders.extend(os.path.join(folder, '') for folder in folders)


def watch(*modules: str) -> None:
    """From now on. The packages of `modules` are model code even where they are installed."""
    _model_packages.update(module.partition('.')[0] for module in modules)
    builtins.__import__ = _import


@functools.lru_cache(maxsize=None)
def is_users(file: str) -> bool:
    return not (file.startswith(tuple(_library_folders)) or _INSTALLED.search(file))


def _is_model_code(frame: types.FrameType) -> bool:
    module = frame.f_globals.get('__name__')
    if not isinstance(module, str):  # a config file
        return False
    return module.partition('.')[0] in _model_packages or is_users(frame.f_code.co_filename)


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    frame = sys._getframe().f_back
    if not (frame and _is_model_code(frame) and _runs_import_statement(frame)):
        return _real_import(name, globals, locals, fromlist, level)
    try:
        module = _real_import(name, globals, locals, fromlist, level)
    except ImportError as error:
        if level:
            name = importlib.util.resolve_name('.' * level + name, globals.get('__package__'))
        # An error from inside model code has been here before, and was meant to go on.
        if _passed_through_model_code(error) or '*' in (fromlist or ()):
            raise
        is_absent = isinstance(error, ModuleNotFoundError) and f'{name}.'.startswith(
            f'{error.name}.'
        )
        failed = _note(frame, name, str(error), is_absent)
        if failed is None:
            raise
        return StandIn(failed, name) if fromlist else _package_without(name, failed)
    return _with_names(module, fromlist, frame) if fromlist else module


def _runs_import_statement(frame: types.FrameType) -> bool:
    """Compiled code imports through `__import__` too, on behalf of whichever frame called it."""
    return frame.f_code.co_code[frame.f_lasti] == _IMPORT_STATEMENT


def _passed_through_model_code(error: BaseException) -> bool:
    entry = error.__traceback__
    while entry and not _is_model_code(entry.tb_frame):
        entry = entry.tb_next
    return entry is not None


def _note(frame: types.FrameType, module: str, reason: str, is_absent: bool) -> FailedImport | None:
    """None if the import has to fail, because the code has its own plan for that."""
    failed = FailedImport(module, reason, frame.f_code.co_filename, frame.f_lineno, is_absent)
    if any(map(is_guarded, _model_frames(frame))):
        return None
    if failed not in stood_in:
        stood_in.append(failed)
    return failed


def _model_frames(frame: Any) -> Iterator[types.FrameType]:
    """Outwards, as far as the part of mmfit that called the model code."""
    while frame and (
        frame.f_globals is globals() or not frame.f_code.co_filename.startswith(_MMFIT)
    ):
        if _is_model_code(frame):
            yield frame
        frame = frame.f_back


class _Overlay(types.ModuleType):
    """A module as one import statement sees it: with stand-ins for what it lacks."""

    def __init__(self, module: Any, stand_ins: dict[str, Any]) -> None:
        vars(self).update(stand_ins, __wrapped__=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)


def _package_without(name: str, failed: FailedImport) -> Any:
    """What `import a.b.c` binds to `a`, of which the first parts may be real."""
    parts = name.split('.')
    real = 0
    while real < len(parts) - 1 and sys.modules.get('.'.join(parts[: real + 1])):
        real += 1
    bound: Any = StandIn(failed, '.'.join(parts[: real + 1]))
    for depth in range(real, 0, -1):
        bound = _Overlay(sys.modules['.'.join(parts[:depth])], {parts[depth]: bound})
    return bound


def _with_names(module: Any, names: Sequence[str], frame: types.FrameType) -> Any:
    stand_ins = {}
    for name in names:
        if name == '*' or hasattr(module, name):
            continue
        full_name = f'{module.__name__}.{name}'
        if sys.modules.get(full_name):  # a circular import, which Python resolves
            continue
        reason = f'cannot import name {name!r} from {module.__name__!r}'
        failed = _note(frame, full_name, reason, is_absent=False)
        if failed is None:
            return module
        stand_ins[name] = StandIn(failed, full_name)
    return _Overlay(module, stand_ins) if stand_ins else module
