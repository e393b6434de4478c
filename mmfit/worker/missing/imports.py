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
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any, Iterator, Sequence

from mmfit.packages import NAMES
from mmfit.worker.missing import extensions
from mmfit.worker.missing.guards import is_guarded
from mmfit.worker.missing.requirements import decorating, required_by
from mmfit.worker.missing.stand_ins import COMPILED, FailedImport, StandIn, compiled_function

MMFIT = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), '')
_INSTALLED = re.compile(r'[/\\](site|dist)-packages[/\\]')
_ASKING_FOR_OTHERS = ('importlib', '_frozen_importlib', 'mmfit.worker.missing')
_OWN_KERNELS = ('torch', 'numpy')
_NEVER_MODEL_CODE = {'mmfit', 'mmcv', 'mmengine', 'torch', 'torchvision', 'numpy'}
_IMPORT_STATEMENT = dis.opmap['IMPORT_NAME']
_real_import, _real_find_spec = builtins.__import__, importlib.util.find_spec
_LIBRARIES = (os.path.join(os.path.dirname(os.__file__), ''), MMFIT, '<')
_stacks: list[str] = []
_model_packages = {*NAMES, *extensions.WRAPPERS}
_is_optional = False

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
    is_users.cache_clear()
    builtins.__import__, importlib.util.find_spec = _import, _find_spec
    if _PROBES not in sys.meta_path:
        sys.meta_path.append(_PROBES)


@functools.lru_cache(maxsize=None)
def is_users(file: str) -> bool:
    """Outside any installation, or in an installed project that the config or --import names."""
    if _INSTALLED.search(file):
        return is_project(file) and _installed_as(file) not in (*NAMES, *extensions.WRAPPERS)
    return not (file.startswith(_LIBRARIES) or is_pinned(file))


def is_project(file: str) -> bool:
    """The user's code, or an installed package that may be their fork."""
    if not _INSTALLED.search(file):
        return is_users(file)
    return _installed_as(file) in _model_packages and not is_pinned(file)


def _installed_as(file: str) -> str:
    return re.split(r'[/\\.]', _INSTALLED.split(file)[-1])[0]


@contextmanager
def as_optional() -> Iterator[None]:
    """Training carries on if what is imported inside fails, as though a `try` guarded it."""
    global _is_optional
    _is_optional = True
    try:
        yield
    finally:
        _is_optional = False


def is_pinned(file: str) -> bool:
    return file.startswith(tuple(_stacks))


def is_model_code(frame: types.FrameType) -> bool:
    module = frame.f_globals.get('__name__')
    if not isinstance(module, str):  # a config file
        return False
    return module.partition('.')[0] in _model_packages or is_users(frame.f_code.co_filename)


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    frame = sys._getframe().f_back
    if not (frame and is_model_code(frame) and _runs_import_statement(frame)):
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
    while entry and not is_model_code(entry.tb_frame):
        entry = entry.tb_next
    return entry is not None


def _note(frame: types.FrameType, module: str, reason: str) -> FailedImport | None:
    """None if the import has to fail, because the code has its own plan for that."""
    failed = FailedImport(module, reason, frame.f_code.co_filename, frame.f_lineno)
    guard = next(filter(is_guarded, _model_frames(frame)), None)
    if guard and not (_trains_with(module, frame) or _has_moved_on(module, guard)):
        note_fallback(guard, failed)
        return None
    if _is_optional and not _trains_with(module, frame):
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
    if is_guarded(frame) and extensions.top(module) in decorating(frame.f_code.co_filename):
        return True  # its own fallback cannot work
    if _is_optional:
        return any(extensions.top(it.module) == extensions.top(module) for it in stood_in)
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


def note_fallback(frame: types.FrameType, failed: FailedImport) -> None:
    file, has_rules = frame.f_code.co_filename, extensions.has_rules(failed.module)
    library = getattr(sys.modules.get(extensions.top(failed.module)), '__file__', None)
    # Code that suits several releases of a library. Torch itself imports triton.
    only_moved = library and not (is_users(library) or has_rules)
    # Stock packages guard much that is harmless, and an installed fork looks like one of them.
    if (is_users(file) or (has_rules and is_project(file))) and not only_moved:
        fallbacks[failed, file, frame.f_lineno] = frame.f_globals


def answer_probe(name: str) -> bool | None:
    """Whether training has a package that the worker lacks or replaces. None for a library."""
    frame: Any = sys._getframe(1)
    while frame and str(frame.f_globals.get('__name__')).startswith(_ASKING_FOR_OTHERS):
        if frame.f_code is _import.__code__:  # a statement, which is no probe
            return None
        frame = frame.f_back
    if not (frame and is_model_code(frame)):
        return None
    place = frame.f_code.co_filename, frame.f_lineno
    failed = FailedImport(name, f'No module named {name!r}', *place)
    if name not in extensions.REPLACED or not extensions.trains_with(name):
        note_fallback(frame, failed)
        return False
    if failed not in stood_in:
        stood_in.append(failed)
    return True


class _Probes:
    """The last finder. It sees `find_spec` and `import_module` fail in model code."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_there = path is None and answer_probe(name)
        return ModuleSpec(name, self) if is_there else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> Any:
        return _Overlay(StandIn(FailedImport(spec.name, COMPILED, '', 0), spec.name), {})

    def exec_module(self, module: Any) -> None:
        """It has no code."""


_PROBES = _Probes()


def _find_spec(name: str, package: str | None = None) -> ModuleSpec | None:
    """The worker's own copy of a kernel package says nothing about training."""
    is_there = answer_probe(name) if name in extensions.REPLACED else None
    if is_there is None:
        return _real_find_spec(name, package)
    return ModuleSpec(name, _PROBES) if is_there else None  # type: ignore[arg-type]


def _model_frames(frame: Any) -> Iterator[types.FrameType]:
    """Outwards, as far as the part of mmfit that called the model code."""
    while frame and (
        frame.f_globals is globals() or not frame.f_code.co_filename.startswith(MMFIT)
    ):
        if is_model_code(frame):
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
