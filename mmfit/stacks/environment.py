"""What a Python has installed, learnt without importing any of it."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Iterable

from mmfit.core.errors import NoWorkerError
from mmfit.core.job import Generation
from mmfit.core.units import parse_cuda
from mmfit.packages import FRAMEWORK_MODULES, PACKAGES
from mmfit.stacks import pins, probe

_USUAL_MODULES = {
    *('torch', 'numpy', *FRAMEWORK_MODULES, *pins.COMPILED_NEEDS, *pins.PURE_NEEDS),
    *(name for package in PACKAGES for name in (*package.compiled_needs, *package.pure_needs)),
}


class Environment:
    """One Python interpreter and the modules that it can import."""

    def __init__(self, python: str | os.PathLike[str] = sys.executable) -> None:
        self.python = _executable(python)
        self.is_home = _is_this_python(self.python)
        facts = self._describe(_USUAL_MODULES)
        self.version: str = facts['version']
        self.path: tuple[str, ...] = tuple(facts['path'])
        self._modules: dict[str, str | None] = facts['modules']

    def locate(self, name: str) -> Path | None:
        if name not in self._modules:
            self._modules.update(self._describe([name])['modules'])
        found = self._modules[name]
        return Path(found) if found else None

    def version_of(self, name: str) -> tuple[int, ...]:
        """The release numbers of a package, or () when it is absent."""
        match = re.match(r'\d+(\.\d+)*', version_text(self.locate(name)))
        return tuple(map(int, match.group().split('.'))) if match else ()

    @property
    def torch(self) -> tuple[int, int] | None:
        numbers = self.version_of('torch')
        return (numbers[0], numbers[1]) if len(numbers) > 1 else None

    @property
    def cuda(self) -> tuple[int, int] | None:
        """That its torch was built for."""
        return parse_cuda(version_text(self.locate('torch'), 'cuda'))

    def _describe(self, names: Iterable[str]) -> dict[str, Any]:
        if self.is_home:
            return probe.describe(names)
        try:
            done = subprocess.run(
                [self.python, probe.__file__, *names],
                env=foreign_environ(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding='utf-8',
                errors='replace',
                timeout=120,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _unusable(self.python, str(error)) from error
        try:
            return dict(json.loads(done.stdout.splitlines()[-1]))
        except (IndexError, TypeError, ValueError):
            reason = (done.stderr.strip().splitlines() or ['it did not answer as one'])[-1]
            raise _unusable(self.python, reason) from None


def foreign_environ() -> dict[str, str]:
    """This process's variables, less those that would bring its packages into another Python."""
    environ = {name: value for name, value in os.environ.items() if name != 'PYTHONHOME'}
    entries = environ.pop('PYTHONPATH', '').split(os.pathsep)
    projects = [entry for entry in entries if entry and not is_installation(Path(entry))]
    if projects:
        environ['PYTHONPATH'] = os.pathsep.join(projects)
    return environ


def is_installation(folder: Path) -> bool:
    return folder.name in ('site-packages', 'dist-packages')


def version_text(package: Path | None, name: str = '__version__') -> str:
    """The version in a package's version.py, or in the metadata that this reads, or ''."""
    if package is None:
        return ''
    try:
        source = (package / 'version.py').read_text(encoding='utf-8', errors='replace')
    except OSError:
        return ''
    match = re.search(rf"""^{name}\b[^=]*=\s*['"]([^'"]+)""", source, re.MULTILINE)
    if match:
        return match.group(1)
    read = re.search(rf"""^\s*{name}\s*=\s*[\w.]*version\(['"]([\w.-]+)""", source, re.MULTILINE)
    if read is None:
        return ''
    # An editable install keeps its metadata away from its code.
    folders = [str(package.parent), *sys.path]
    return next((each.version for each in distributions(name=read.group(1), path=folders)), '')


def generation_of(package: Path | None) -> Generation | None:
    """Told by the package's files, because forks number their versions as they like."""
    if package is None or not os.path.isfile(package / '__init__.py'):
        return None
    if package.name == 'mmengine':
        return 'mmengine'
    if package.name == 'mmcv':
        # pip leaves folders of bytecode behind when one generation replaces the other.
        return 'mmcv1' if (package / 'runner' / '__init__.py').is_file() else 'mmengine'
    if not (package / 'models').is_dir():
        return None
    registries = (package / 'registry.py', package / 'registry' / '__init__.py')
    return 'mmengine' if any(file.is_file() for file in registries) else 'mmcv1'


def _executable(python: str | os.PathLike[str]) -> str:
    """Takes a command, a path or an environment's folder. Links stay: a venv's Python is one."""
    path = os.path.expanduser(python)
    inside = [os.path.join(path, name) for name in ('bin/python', 'Scripts/python', 'python')]
    for candidate in (path, *inside):
        found = shutil.which(candidate)
        if found:
            return os.path.abspath(found)
    raise _unusable(path, 'there is no such program')


def _is_this_python(python: str) -> bool:
    same_folder = os.path.dirname(python) == os.path.dirname(os.path.abspath(sys.executable))
    return same_folder and os.path.samefile(python, sys.executable)


def _unusable(python: str, reason: str) -> NoWorkerError:
    return NoWorkerError(
        f"{python} cannot be the worker's Python: {reason}.",
        'Give --python (or MMFIT_PYTHON) a Python 3.8 or later that has torch 2.1 or later, '
        'or leave it out.',
    )
