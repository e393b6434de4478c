"""The questions `load` and `load_natively`."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
from typing import Any, Iterator, Mapping, Sequence
from unittest import mock

from mmfit.config import dialect_for
from mmfit.config.detect import detect
from mmfit.config.model_wrappers import wrapper_key
from mmfit.config.native import to_tree
from mmfit.core.config_file import STYLES, read_config_text
from mmfit.core.errors import MMFitError
from mmfit.core.job import Generation, LoadedConfig
from mmfit.core.tree import Tree
from mmfit.packages import NAMES, PACKAGES, find_package, package_of
from mmfit.worker.loading.cfg_options import apply_options, expand_variables
from mmfit.worker.loading.config_errors import explain
from mmfit.worker.loading.reader import NeedsPackage, Reader, packages_at, true_standard_library


class _NeedsFramework(Exception):
    """The config's code imports mmcv or a package, which the plain loader does not have."""


def load(
    path: str,
    name: str,
    options: Sequence[str] | Mapping[str, Any],
    environ: dict[str, str],
    packages: Mapping[str, str],
    framework: tuple[str, Generation] | None = None,
) -> dict[str, Any]:
    _import_framework(framework)
    with _as_the_user(environ):
        try:
            tree, reader, lazy = _read_in_its_style(path, packages)
        except NeedsPackage as need:
            return {'needs_package': need.args[0]}
        except _NeedsFramework as need:
            likely, error = need.args
            if framework:
                raise error from None
            return {'needs_framework': likely}
        expands = _expands_variables(tree)
        file_tree = expand_variables(tree) if expands else tree
    # The train scripts that add a wrapper expand variables after the options, and mmdet's before.
    expands_late = expands and bool(wrapper_key(tree))
    tree, overrides, warnings = apply_options(tree if expands_late else file_tree, options)
    if expands_late:
        with _as_the_user(environ):
            tree = expand_variables(tree)
    package, generation = detect(tree, name)
    obstacle = next(iter(reader.obstacles[generation]), '')
    return {
        'tree': tree,
        'file_tree': file_tree if overrides else None,
        'package': package,
        'generation': generation,
        'files': reader.files,
        'style': 'lazy' if lazy else STYLES.get(os.path.splitext(path)[1], 'python'),
        'not_inheritable': obstacle,
        'overrides': overrides,
        'warnings': [f'{package} cannot load this config as it is: {obstacle}.'] * bool(obstacle)
        + warnings,
    }


def load_natively(
    path: str,
    config: LoadedConfig,
    environ: dict[str, str],
    packages: Mapping[str, str] | None = None,
    framework: tuple[str, Generation] | None = None,
) -> dict[str, Any]:
    _import_framework(framework)
    dialect, package, generation = dialect_for(config), config.package, config.generation
    # Imported first, or torch would start with the user's GPUs in sight.
    config_class = importlib.import_module(dialect.library).Config
    with _as_the_user(environ), contextlib.ExitStack() as patches:
        if generation == 'mmengine':
            patches.enter_context(packages_at(packages or {}))
            patches.enter_context(true_standard_library())
        try:
            tree = to_tree(config_class.fromfile(path, import_custom_modules=False))
        except NeedsPackage as need:
            return {'needs_package': need.args[0]}
        except (Exception, SystemExit) as error:
            if _missing_framework(error) and generation == 'mmengine' and not framework:
                return {'needs_framework': (package, generation)}
            raise MMFitError(
                f'{package} cannot load {path}: {type(error).__name__}: {error}'
            ) from error
        return {'tree': expand_variables(tree) if dialect.package.expands_variables else tree}


def _import_framework(framework: tuple[str, Generation] | None) -> None:
    if framework:
        from mmfit.worker.framework import import_package

        import_package(*framework)


def _missing_framework(error: BaseException) -> str | None:
    name = (error.name or '').partition('.')[0] if isinstance(error, ModuleNotFoundError) else ''
    return name if name in (*NAMES, 'mmcv') else None


def _likely_framework(module: str, files: Sequence[str]) -> tuple[str, Generation]:
    """A guess from the text, for a config that cannot be run without one."""
    text = ''.join(read_config_text(file)[0] for file in files)
    only_legacy = {each.generation for each in PACKAGES if each.name == module} == {'mmcv1'}
    legacy = only_legacy or re.search(r'samples_per_gpu|lr_config|optimizer_config', text)
    generation: Generation = 'mmcv1' if legacy else 'mmengine'
    served = (each for each in PACKAGES if each.generation == generation)
    lightest = min(served, key=lambda each: len(each.compiled_needs))  # any package brings mmcv
    return (find_package(module, generation) or lightest).name, generation


@contextlib.contextmanager
def _as_the_user(environ: dict[str, str]) -> Iterator[None]:
    """Give a config the front's variables and folder, and forget the local modules it imports."""
    own_path, own_modules = list(sys.path), set(sys.modules)
    sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        with mock.patch.dict(os.environ, environ, clear=True):
            yield
    finally:
        added = tuple(os.path.abspath(entry) for entry in sys.path if entry not in own_path)
        for name in set(sys.modules) - own_modules:
            file = getattr(sys.modules[name], '__dict__', {}).get('__file__') or ''
            if file.startswith(added) and not file.startswith(tuple(own_path)):
                del sys.modules[name]
        sys.path[:] = own_path


def _expands_variables(tree: Tree) -> bool:
    try:
        return package_of(LoadedConfig(tree, *detect(tree))).expands_variables
    except MMFitError:  # --cfg-options may yet make it a training config
        return False


def _read_in_its_style(path: str, packages: Mapping[str, str]) -> tuple[Tree, Reader, bool]:
    """The tree, the reader that made it, and whether it was read in the pure-Python style."""
    text = read_config_text(path)[0] if path.endswith('.py') else ''
    if re.search(r'(?m)^with +read_base\(', text):
        with true_standard_library():
            return (*_read(path, packages, lazy=True), True)
    # mmengine also takes a file with imports and no `_base_` for that style; mmcv does not.
    if re.search(r'\bimport\b', text) and not re.search(r'\{\{\s*[\'"]?(\$|file)', text):
        for rules in (contextlib.nullcontext, true_standard_library):
            with rules(), contextlib.suppress(
                MMFitError, RuntimeError, SyntaxError, AttributeError
            ):
                if Reader(packages).is_lazy(path):
                    tree, reader = _read(path, packages, lazy=True)
                    if detect(tree)[1] == 'mmengine':
                        return tree, reader, True
    with true_standard_library():
        return (*_read(path, packages, lazy=False), False)


def _read(path: str, packages: Mapping[str, str], lazy: bool) -> tuple[Tree, Reader]:
    reader = Reader(packages)
    try:
        return to_tree(reader.read(path, lazy)), reader
    except (MMFitError, NeedsPackage):
        raise
    except (Exception, SystemExit) as error:
        explained, module = explain(error, reader.current_file), _missing_framework(error)
        if module:
            raise _NeedsFramework(_likely_framework(module, reader.files), explained) from error
        raise explained from error
