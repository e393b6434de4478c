"""Watch the import statements of model code.

Only the statement gets a stand-in. `sys.modules`, `find_spec` and `import_module` stay truthful, so
code that probes for a package, or guards its import, sees that it is missing.
"""

from __future__ import annotations

import builtins
import dis
import functools
import importlib.util
import inspect
import os
import re
import sys
import types
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any, Iterator, Sequence

from mmfit.packages import NAMES
from mmfit.worker.missing import extensions
from mmfit.worker.missing.guards import is_guarded
from mmfit.worker.missing.requirements import required_by
from mmfit.worker.missing.stand_ins import COMPILED, FailedImport, StandIn, compiled_function

MMFIT = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), '')
_INSTALLED = re.compile(r'[/\\](site|dist)-packages[/\\]')
_OWN_KERNELS = ('torch', 'numpy')
_NEVER_MODEL_CODE = {'mmfit', 'mmcv', 'mmengine', 'torch', 'torchvision', 'numpy'}
_IMPORT_STATEMENT = dis.opmap['IMPORT_NAME']
_real_import = builtins.__import__
_LIBRARIES = (os.path.join(os.path.dirname(os.__file__), ''), MMFIT, '<')
_stacks: list[str] = []
_model_packages = {*NAMES, *extensions.WRAPPERS}

stood_in: list[FailedImport] = []
# By the import and the file and line that caught its failure: the globals of the module there.
fallbacks: dict[tuple[FailedImport, str, int], dict[str, Any]] = {}


def configure(stacks: Sequence[str], training_path: Sequence[str], named: Sequence[str]) -> None:
    _stacks.extend(os.path.join(folder, '') for folder in stacks)
    extensions.training_path.extend(training_path)
    extensions.vouched_for.update(named)


def watch(*modules: str) -> None:
    """From now on. The packages of `modules` are model code even where they are installed."""
    _model_packages.update(set(map(extensions.top, modules)) - _NEVER_MODEL_CODE)
    builtins.__import__ = _import
    if _PROBES not in sys.meta_path:
        sys.meta_path.append(_PROBES)


@functools.lru_cache(maxsize=None)
def is_users(file: str) -> bool:
    return not (file.startswith(_LIBRARIES) or is_pinned(file) or _INSTALLED.search(file))


def is_pinned(file: str) -> bool:
    return file.startswith(tuple(_stacks))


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
        if not level and extensions.top(name) in extensions.REPLACED:
            raise ModuleNotFoundError(f'No module named {extensions.top(name)!r}', name=name)
        module = _real_import(name, globals, locals, fromlist, level)
    except ImportError as error:
        # An error from inside model code has been here before, and was meant to go on.
        if _passed_through_model_code(error) or '*' in (fromlist or ()):
            raise
        if level:
            if not globals.get('__package__'):
                raise
            name = importlib.util.resolve_name('.' * level + name, globals.get('__package__'))
        failed = _note(frame, name, str(error))
        if failed is None:
            raise
        return StandIn(failed, name) if fromlist else _package_without(name, failed)
    _compile_nothing()
    if fromlist:
        return module if '*' in fromlist else _with_names(_shielded(module), fromlist, frame)
    if '.' in name and _is_extension(sys.modules.get(name)):
        return _package_with(name.split('.'), _shielded(sys.modules[name]))
    return _shielded(module)


def _runs_import_statement(frame: types.FrameType) -> bool:
    """Compiled code imports through `__import__` too, on behalf of whichever frame called it."""
    return frame.f_code.co_code[frame.f_lasti] == _IMPORT_STATEMENT


def _passed_through_model_code(error: BaseException) -> bool:
    entry = error.__traceback__
    while entry and not _is_model_code(entry.tb_frame):
        entry = entry.tb_next
    return entry is not None


def _note(frame: types.FrameType, module: str, reason: str) -> FailedImport | None:
    """None if the import has to fail, because the code has its own plan for that."""
    failed = FailedImport(module, reason, frame.f_code.co_filename, frame.f_lineno)
    guard = next(filter(is_guarded, _model_frames(frame)), None)
    if guard and not (_trains_with(module, frame) or _has_moved_on(module, guard)):
        _note_fallback(guard, failed)
        return None
    if failed not in stood_in:
        stood_in.append(failed)
    return failed


def _trains_with(module: str, frame: types.FrameType) -> bool:
    """A kernel package is also there if another part of the project cannot do without it."""
    if extensions.trains_with(module):
        return True
    if extensions.top(module) not in extensions.REPLACED:
        return False
    for importer in reversed(list(_model_frames(frame))):
        code, name = importer.f_code, importer.f_globals['__name__']
        if code.co_name == '<module>' and extensions.top(module) in required_by(
            code.co_filename, name
        ):
            return True
        if is_guarded(importer):  # what follows is optional
            break
    return False


def _has_moved_on(module: str, guard: types.FrameType) -> bool:
    """The packages plan only for transformers being absent, not for names that it has dropped."""
    is_there = extensions.top(module) == 'transformers' and sys.modules.get('transformers')
    return bool(is_there) and extensions.top(guard.f_globals['__name__']) in NAMES


def _note_fallback(frame: types.FrameType, failed: FailedImport) -> None:
    library = getattr(sys.modules.get(extensions.top(failed.module)), '__file__', None)
    only_moved = library and not is_users(library)  # code that suits several releases of it
    if is_users(frame.f_code.co_filename) and not only_moved:
        fallbacks[failed, frame.f_code.co_filename, frame.f_lineno] = frame.f_globals


class _Probes:
    """The last finder. It sees `find_spec` and `import_module` fail in model code."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        frame: Any = sys._getframe(1)
        while frame and 'importlib' in str(frame.f_globals.get('__name__')):
            frame = frame.f_back
        if path is not None or not (frame and _is_model_code(frame)):
            return None
        if name in extensions.REPLACED and extensions.trains_with(name):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        place = frame.f_code.co_filename, frame.f_lineno
        _note_fallback(frame, FailedImport(name, f'No module named {name!r}', *place))
        return None

    def create_module(self, spec: ModuleSpec) -> Any:
        return _Overlay(StandIn(FailedImport(spec.name, COMPILED, '', 0), spec.name), {})

    def exec_module(self, module: Any) -> None:
        """It has no code."""


_PROBES = _Probes()


def _model_frames(frame: Any) -> Iterator[types.FrameType]:
    """Outwards, as far as the part of mmfit that called the model code."""
    while frame and (
        frame.f_globals is globals() or not frame.f_code.co_filename.startswith(MMFIT)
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
    return _package_with(parts[: real + 1], StandIn(failed, '.'.join(parts[: real + 1])))


def _package_with(parts: list[str], innermost: Any) -> Any:
    for depth in range(len(parts) - 1, 0, -1):
        innermost = _Overlay(sys.modules['.'.join(parts[:depth])], {parts[depth]: innermost})
    return innermost


def _is_extension(module: Any) -> bool:
    if type(module) is not types.ModuleType or extensions.top(module.__name__) in _OWN_KERNELS:
        return False
    loader = vars(module).get('__loader__')
    if not isinstance(loader, ExtensionFileLoader):
        return False
    return bool(_INSTALLED.search(loader.path)) or is_users(loader.path)


def _shielded(module: Any) -> Any:
    if not _is_extension(module):
        return module
    functions = {
        name: compiled_function(function, f'{module.__name__}.{name}')
        for name, function in vars(module).items()
        if inspect.isroutine(function)
    }
    return _Overlay(module, functions)


def _compile_nothing() -> None:
    """Code that builds its extension as it starts gets a stand-in for that too."""

    def load(name: str, *_: Any, **__: Any) -> StandIn:
        return StandIn(FailedImport(name, COMPILED, '', 0), name)

    builder: Any = sys.modules.get('torch.utils.cpp_extension')
    if builder:
        builder.load = builder.load_inline = load


def _with_names(module: Any, names: Sequence[str], frame: types.FrameType) -> Any:
    stand_ins = {}
    for name in names:
        if hasattr(module, name):
            if _is_extension(getattr(module, name)):
                stand_ins[name] = _shielded(getattr(module, name))
            continue
        full_name = f'{module.__name__}.{name}'
        if sys.modules.get(full_name):  # a circular import, which Python resolves
            continue
        reason = f'cannot import name {name!r} from {module.__name__!r}'
        failed = _note(frame, full_name, reason)
        if failed is None:
            return module
        stand_ins[name] = StandIn(failed, full_name)
    return _Overlay(module, stand_ins) if stand_ins else module
