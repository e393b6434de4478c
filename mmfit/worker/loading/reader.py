"""mmengine's config loader, made to read both generations and files that it would refuse.

Each thing that is forgiven is noted, because the framework will not forgive it in a base.
"""

from __future__ import annotations

import ast
import contextlib
import glob
import importlib
import io
import os
import re
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping
from unittest import mock

from mmfit.core.config_file import (
    check_config_file,
    read_config_text,
    stock_configs,
    suggest_file,
)
from mmfit.core.errors import MMFitError
from mmfit.core.job import Generation
from mmfit.worker.loading.data_formats import parse_data

_ENGINE_ONLY = {
    r'\{\{[\'"]?\s*\$\w+\s*:': 'uses {{$VARIABLE:default}}, which only mmengine expands',
    r'[\'"]mm\w+::\w*/': 'names a base as package::path, which only mmengine resolves',
}


class NeedsPackage(Exception):
    """A base is in this package, and the front has not said where that is."""


@contextlib.contextmanager
def packages_at(packages: Mapping[str, str]) -> Iterator[Any]:
    """mmengine's Config, finding other packages' configs in the folders given."""
    engine = importlib.import_module('mmengine.config.config')

    def package_folder(name: str) -> str:
        if name not in packages:
            raise NeedsPackage(name)
        return packages[name]

    def base_path(base: str, child: str) -> tuple[str, str | None]:
        if '::' not in base:
            return os.path.join(os.path.dirname(child), base), None
        name, _, relative = base.partition('::')
        return str(stock_configs(Path(package_folder(name))) / relative), name

    # mmengine's logger imports torch.
    quiet = mock.patch.multiple(engine, get_installed_path=package_folder, print_log=mock.Mock())
    with quiet, mock.patch.object(engine.Config, '_get_cfg_path', base_path):
        yield engine.Config


@contextlib.contextmanager
def true_standard_library() -> Iterator[None]:
    """mmengine takes `os` for a third party in a venv, though not in the user's conda."""
    engine = importlib.import_module('mmengine.config.config')
    helpers = importlib.import_module('mmengine.config.utils')
    mmengines_opinion = helpers._is_builtin_module
    library = os.path.dirname(os.__file__)

    def is_builtin(module: str) -> bool:
        place = os.path.join(library, module.partition('.')[0] or '?')
        is_python = os.path.isfile(f'{place}.py') or os.path.isfile(f'{place}/__init__.py')
        is_compiled = glob.glob(os.path.join(library, 'lib-dynload', f'{module}.*'))
        return is_python or bool(is_compiled) or mmengines_opinion(module)

    in_helpers = mock.patch.object(helpers, '_is_builtin_module', is_builtin)
    with in_helpers, mock.patch.object(engine, '_is_builtin_module', is_builtin):
        yield


def _without_files(substitute: Callable[..., Any]) -> Callable[..., Any]:
    """`with open(...) as file` leaves a name behind that mmengine would try to copy."""

    def substitute_without_files(node: Any, *arguments: Any) -> Any:
        if type(node) is dict:
            node = {key: item for key, item in node.items() if not isinstance(item, io.IOBase)}
        return substitute(node, *arguments)

    return substitute_without_files


class Reader:
    """Reads one config with all its bases."""

    def __init__(self, packages: Mapping[str, str]) -> None:
        self._packages = packages
        self._engine = importlib.import_module('mmengine.config.config')
        self._depths: dict[str, int] = {}
        self._chain: list[str] = []
        self.current_file = ''  # after an error, the file that it arose in
        self.obstacles: dict[Generation, list[str]] = {'mmcv1': [], 'mmengine': []}

    @property
    def files(self) -> list[str]:
        return sorted(self._depths, key=self._depths.__getitem__)

    def read(self, path: str, lazy: bool) -> Any:
        with packages_at(self._packages) as config_class:
            in_module = mock.patch.multiple(self._engine, open=self._open, load=self._parse_data)
            in_class = mock.patch.multiple(
                config_class,
                _file2dict=self._tracked(config_class._file2dict, lazy),
                _parse_lazy_import=self._tracked(config_class._parse_lazy_import, lazy),
                _get_base_files=self._base_files,
                _substitute_base_vars=_without_files(config_class._substitute_base_vars),
            )
            with in_module, in_class:
                return config_class.fromfile(path, import_custom_modules=False, lazy_import=lazy)

    def is_lazy(self, file: str) -> bool:
        """Whether mmengine takes a file for its pure-Python style."""
        with mock.patch.object(self._engine, 'open', self._open):
            return bool(self._engine.Config._is_lazy_import(file))

    def _open(self, file: str, mode: str = 'r', **options: Any) -> Any:
        if mode == 'r':
            return io.StringIO(read_config_text(file)[0])
        return open(file, mode, **options)

    def _parse_data(self, file: str) -> Any:
        return parse_data(read_config_text(file)[0], self._chain[-1])

    def _tracked(self, parse: Callable[..., Any], lazy: bool) -> Callable[..., Any]:
        def parse_tracked(filename: str, *arguments: Any, **options: Any) -> Any:
            file = os.path.abspath(os.path.expanduser(filename))
            self._check(file)
            self._depths[file] = min(len(self._chain), self._depths.get(file, len(self._chain)))
            self._chain.append(file)
            self.current_file = file
            self._note_obstacles(file, lazy)
            result = parse(filename, *arguments, **options)
            self._chain.pop()
            self.current_file = self._chain[-1] if self._chain else file
            return result

        return parse_tracked

    def _check(self, file: str) -> None:
        if self._chain and not os.path.exists(file):
            raise MMFitError(
                f'{self._chain[-1]} inherits from {file}, which does not exist.',
                suggest_file(Path(file))
                or 'A base is relative to the file that names it. If the config was copied from '
                'another folder, correct its `_base_`.',
            )
        if os.path.realpath(file) in map(os.path.realpath, self._chain):
            circle = ' -> '.join(map(os.path.basename, [*self._chain, file]))
            raise MMFitError(f'The configs inherit in a circle: {circle}.', 'Remove one base.')
        check_config_file(Path(file), file)

    def _note(self, file: str, reason: str, *generations: Generation) -> None:
        for generation in generations:
            self.obstacles[generation].append(f'{os.path.basename(file)} {reason}')

    def _note_obstacles(self, file: str, lazy: bool) -> None:
        text, fault = read_config_text(file)
        if fault:
            self._note(file, fault, 'mmcv1', 'mmengine')
        code = re.sub(r'(?m)^\s*#.*', '', text)
        for pattern, reason in _ENGINE_ONLY.items():
            if re.search(pattern, code):
                self._note(file, reason, 'mmcv1')
        if lazy or not file.endswith('.py'):
            return
        try:
            if self.is_lazy(file):
                reason = 'imports a package before any `_base_`, so mmengine takes it for'
                self._note(file, f'{reason} a read_base() config', 'mmengine')
        except (self._engine.ConfigParsingError, AttributeError):
            self._note(file, 'has a `with` block, which mmengine refuses', 'mmengine')
        except SyntaxError:
            self._note(file, 'has a {{template}} that is not valid Python', 'mmengine')

    def _base_files(self, expanded: str) -> list[str]:
        """The bases that the current file names. `expanded` is its copy with templates filled."""
        file = self._chain[-1]
        if file.endswith('.py'):
            bases = self._python_bases(ast.parse(read_config_text(expanded)[0], file), file)
        else:
            bases = self._parse_data(expanded).get('_base_', [])
        bases = bases if isinstance(bases, list) else [bases]
        if not all(isinstance(base, str) for base in bases):
            raise MMFitError(
                f'`_base_` in {file} is {bases[0] if len(bases) == 1 else bases!r}.',
                'It must be a path, or a list of paths in square brackets.',
            )
        return bases

    def _python_bases(self, module: ast.Module, file: str) -> Any:
        for index, statement in enumerate(module.body):
            if not isinstance(statement, ast.Assign):
                continue
            if getattr(statement.targets[0], 'id', None) != '_base_':
                continue
            expression = compile(ast.Expression(statement.value), file, 'eval')
            with contextlib.suppress(NameError):
                return eval(expression, {})
            # mmcv 1.x runs the whole file first, so there `_base_` may use variables.
            self._note(file, 'computes `_base_` from variables', 'mmengine')
            names: dict[str, Any] = {}
            exec(compile(ast.Module(module.body[:index], []), file, 'exec'), names)
            return eval(expression, names)
        return []
