"""Note every module, file and environment variable that Python code in this process asks for.

An audit hook sees what is opened, listed or executed. Python raises no event for `os.stat`, for a
module that is not found or for `os.environ`, so those are wrapped. "Own code" is the user's: all
that lies outside Python's installation, the pinned stacks and mmfit.
"""

from __future__ import annotations

import functools
import os
import pathlib
import re
import site
import sys
import sysconfig
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any, Callable, Iterator, Literal, Sequence

from mmfit.core.inputs import ALL_VARIABLES, Inputs, file_state, listing_state
from mmfit.packages import FRAMEWORK_MODULES

# What is noted. An import of own code that no config declares is noticed in any case.
Scope = Literal['everything', 'imports', 'nothing']

_MMFIT = os.path.join(os.path.dirname(os.path.dirname(__file__)), '')
_IMPORT_WATCHER = os.path.join(_MMFIT, 'worker', 'missing', '')
_IMPORT_SYSTEM = '<frozen importlib'
_DEVICE = re.compile(r'/(dev(?!/shm/)|proc|sys)/')
_INSTALLED = re.compile(r'[/\\](site|dist)-packages[/\\]')
# Libraries read these to find a terminal, a program or a place for scratch files.
_SESSION_VARIABLE = re.compile(
    r'_|(OLD)?PWD|SHLVL|SHELL|(LD_LIBRARY_)?PATH|HOME|HOSTNAME|LOGNAME|L?NAME|USER(NAME)?|PAGER'
    r'|TE?MP(DIR)?|COLUMNS|LINES|(COLOR)?TERM(_\w+)?|(NO|FORCE)_COLOR|(WAYLAND_)?DISPLAY|TMUX\w*'
    r'|LANG(UAGE)?|(LC|SSH|XDG|SLURM|PYTEST)_\w+|(OMP|MKL)_NUM_THREADS|CI|TTY_\w+'
)


class Recorder:
    def __init__(self, stacks: Sequence[str], lender_path: Sequence[str]) -> None:
        self._lender_path = lender_path
        # The front checks these by itself.
        self._covered = (_MMFIT, *_as_prefixes(stacks))
        libraries = [sysconfig.get_path('stdlib'), os.path.dirname(os.__file__)]
        self._installations = _as_prefixes([*libraries, *site.getsitepackages()])
        self._new = Inputs()
        self._seen: set[str] = set()
        self._listed: set[str] = set()
        self._scratch: set[str] = set()
        self._only_named: dict[str, str] = {}  # absolute path: as it was given to `abspath`
        self._copying: list[str] = []
        self._undeclared_code = False
        self._busy = False
        self.scope: Scope = 'everything'

    def start(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            'open': self._opened,
            'import': lambda name, file, *_: self._file(file),  # set for compiled modules
            'os.listdir': self._list,
            'os.scandir': self._list,
            'os.mkdir': lambda folder, *_: self._made(folder),
            'os.rename': lambda _, file, *__: self._made(file),
        }

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                self._note(handlers[event], *arguments)
            elif event == 'exec':
                self._executed(*arguments)
            elif event == 'tempfile.mkdtemp':
                self._scratch.add(_as_text(*arguments))

        sys.addaudithook(audit)
        sys.meta_path.insert(0, self)
        self._watch_probes()
        self._watch_environ()
        self._new.variables['PYTHONPATH'] = ''

    def report(self) -> dict[str, Any]:
        """The inputs since the last report. The front fills in the states of the variables."""
        report = {'inputs': vars(self._new), 'undeclared_code': self._undeclared_code}
        self._new, self._undeclared_code = Inputs(), False
        return report

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> None:
        """Finds nothing; notes each place where a new file would change this import."""
        self._note(self._searched, name, path)

    def _note(self, handler: Callable[..., None], *arguments: Any) -> None:
        if self._busy or self.scope == 'nothing':  # taking a file's state is itself a probe
            return
        if self.scope == 'imports' and not _is_importing():
            return
        self._busy = True
        try:
            handler(*arguments)
        finally:
            self._busy = False

    def _watch_probes(self) -> None:
        def watch(real: Callable[..., Any], handler: Callable[[Any], None] = self._file) -> Any:
            @functools.wraps(real)
            def probe(path: Any, *arguments: Any, **options: Any) -> Any:
                if options.get('dir_fd') is None:
                    self._note(handler, path)
                return real(path, *arguments, **options)

            return probe

        for name in ('stat', 'lstat', 'access'):
            real = getattr(os, name)
            watched = watch(real)
            setattr(os, name, watched)
            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if real in able:
                    able.add(watched)
        with suppress(AttributeError):  # before Python 3.11, pathlib keeps its own reference
            pathlib._NormalAccessor.stat = staticmethod(os.stat)  # type: ignore[attr-defined]
        # The absolute path alone would hide that another folder gives another file.
        os.path.abspath = watch(os.path.abspath, self._named)

    def _watch_environ(self) -> None:
        recorder = self

        class WatchedEnviron(type(os.environ)):  # type: ignore[misc]
            def __getitem__(self, name: Any) -> Any:
                if isinstance(name, (str, bytes)):
                    recorder._note(recorder._variable, os.fsdecode(name))
                return super().__getitem__(name)

            def __iter__(self) -> Iterator[Any]:
                names = list(super().__iter__())
                recorder._note(recorder._all_variables, names)
                return iter(names)

        for environ in (os.environ, getattr(os, 'environb', os.environ)):
            environ.__class__ = WatchedEnviron

    def _variable(self, name: str) -> None:
        copied = bool(self._copying) and self._copying.pop() == name
        if not copied:
            self._copying.clear()
        if not (copied or _SESSION_VARIABLE.fullmatch(name)) or self._for_own_code():
            self._new.variables[name.upper() if os.name == 'nt' else name] = ''

    def _all_variables(self, names: list[Any]) -> None:
        """A library that goes through them all, in order, is only making a copy."""
        self._copying = [os.fsdecode(name) for name in reversed(names)]
        if self._for_own_code():
            self._new.variables[ALL_VARIABLES] = ''

    def _named(self, place: Any) -> None:
        path = _as_text(place)
        if path and path not in self._seen:
            self._file(path)
            self._only_named[os.path.abspath(path)] = path

    def _take_named(self, path: str) -> str:
        return path and self._only_named.pop(os.path.abspath(path), '')

    def _file(self, place: Any) -> None:
        path = _as_text(place)
        self._take_named(path)
        if not path or path in self._seen:
            return
        if not self._is_ignored(path):
            installed = self._is_installed(path)
            state = file_state(path, installed)
            if state != 'folder' or self._for_own_code():
                (self._new.installed if installed else self._new.files)[path] = state
            elif not (installed or self._leads_to_libraries(path)):
                return  # a library on its way to a file, but own code may yet ask for this folder
        self._seen.add(path)

    def _leads_to_libraries(self, folder: str) -> bool:
        return any(place.startswith(folder) for place in (*self._installations, *self._covered))

    def _made(self, place: Any) -> None:
        """What it holds comes from this process, such as a library's cache on its first use."""
        path = _as_text(place)
        self._seen.add(path)
        if not self._for_own_code():
            self._new.files.pop(path, None)

    def _opened(self, place: Any, mode: str | None, flags: int) -> None:
        if flags & os.O_WRONLY:  # `logging` takes a log's absolute path, and never reads it
            path = self._take_named(_as_text(place))
            self._new.files.pop(path, None)
            self._seen.discard(path)
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._made(place)
        elif not flags & os.O_WRONLY and not _as_text(place).endswith('.pyc'):
            self._file(place)

    def _list(self, place: Any) -> None:
        """Libraries list the folders on `sys.path`, where any new file would spoil the cache."""
        folder = '.' if place is None else _as_text(place)
        is_new = folder and folder not in self._listed and not self._is_ignored(folder)
        if is_new and self._for_own_code():
            self._listed.add(folder)
            self._new.listings[folder] = listing_state(folder)

    def _searched(self, name: str, path: Sequence[str] | None) -> None:
        importer = next((file for file in _calling_files() if _is_importer(file)), '')
        is_own = self._is_own(importer)
        folders = path if path is not None else [*sys.path, *(self._lender_path if is_own else ())]
        for folder in map(_as_text, folders):
            stem = os.path.join(folder, name.rpartition('.')[2])
            if not (is_own or self._is_own(stem)):
                continue
            if not os.path.isdir(folder or '.'):
                self._file(folder)  # an archive, or nothing yet
                continue
            self._file(f'{stem}.py')
            self._file(os.path.join(stem, '__init__.py') if os.path.isdir(stem) else stem)

    def _executed(self, code: Any) -> None:
        file = code.co_filename if isinstance(code, CodeType) else '<'
        if file.startswith('<'):
            return
        self._note(self._file, file)
        if self._is_own(file) and next(_calling_files(), '').startswith(_IMPORT_SYSTEM):
            self._undeclared_code |= not _is_declared_import(file)

    def _for_own_code(self) -> bool:
        """Whether own code asks, itself or through a library. Importing a library is not asking."""
        for file in _calling_files():
            if file.startswith((_IMPORT_SYSTEM, _MMFIT)):
                break
            if self._is_own(file):
                return True
        return False

    def _is_own(self, path: str) -> bool:
        return not (path[:1] in '<' or self._is_installed(path) or self._is_ignored(path))

    def _is_installed(self, path: str) -> bool:
        return path.startswith(self._installations) or bool(_INSTALLED.search(path))

    def _is_ignored(self, path: str) -> bool:
        if path.startswith(self._covered) or _DEVICE.match(path):
            return True
        while self._scratch and path not in self._scratch:
            path, name = os.path.split(path.rstrip(os.sep))
            if not name:
                break
        return path in self._scratch


def _is_importer(file: str) -> bool:
    return not file.startswith('<') and os.path.basename(os.path.dirname(file)) != 'importlib'


def _is_declared_import(file: str) -> bool:
    """Whether mmfit began the running import, or a fork's registry loads its usual modules."""
    files = list(_calling_files())
    outermost = max(index for index, each in enumerate(files) if each.startswith(_IMPORT_SYSTEM))
    importer = next((each for each in files[outermost:] if _is_importer(each)), '')
    if importer.startswith(_MMFIT):
        return True
    in_fork = not set(FRAMEWORK_MODULES).isdisjoint(pathlib.PurePath(file).parts)
    return in_fork and importer.endswith(os.path.join('registry', 'registry.py'))


def _is_importing() -> bool:
    return any(file.startswith(_IMPORT_SYSTEM) for file in _calling_files())


def _calling_files() -> Iterator[str]:
    """From the innermost frame outwards, without those that only watch."""
    frame: FrameType | None = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if frame.f_globals is not globals() and not file.startswith(_IMPORT_WATCHER):
            yield file
        frame = frame.f_back


def _as_text(place: Any) -> str:
    """'' for what is not a path, such as a file descriptor."""
    return os.fsdecode(place) if isinstance(place, (str, bytes, os.PathLike)) else ''


def _as_prefixes(folders: Sequence[str]) -> tuple[str, ...]:
    return tuple(os.path.join(folder, '') for folder in folders)
