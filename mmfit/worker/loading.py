"""The questions that read config files. `load` imports no torch."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
import traceback
from typing import Any, Iterator, Mapping, Sequence

from mmfit.config.detect import detect
from mmfit.config.native import to_tree
from mmfit.errors import MMFitError
from mmfit.job import Generation
from mmfit.tree import Tree
from mmfit.worker.config_options import apply_options, expand_mmdet2_variables
from mmfit.worker.config_reader import NeedsPackage, Reader, packages_at
from mmfit.worker.config_text import read_config_text

_DATA_STYLES = {'.yaml': 'yaml', '.yml': 'yaml', '.json': 'json'}


def load(
    path: str,
    name: str,
    options: Sequence[str] | Mapping[str, Any],
    environ: dict[str, str],
    packages: Mapping[str, str],
) -> dict[str, Any]:
    with _as_the_user(environ):
        try:
            tree, reader, lazy = _read_in_its_style(path, packages)
        except NeedsPackage as need:
            return {'needs_package': need.args[0]}
        if _kind(tree) == ('mmdet', 'mmcv1'):
            tree = expand_mmdet2_variables(tree)
    file_tree = tree
    tree, overrides, warnings = apply_options(file_tree, options)
    package, generation = detect(tree, name)
    obstacle = next(iter(reader.obstacles[generation]), '')
    return {
        'tree': tree,
        'file_tree': file_tree if overrides else None,
        'package': package,
        'generation': generation,
        'files': reader.files,
        'style': 'lazy' if lazy else _DATA_STYLES.get(os.path.splitext(path)[1], 'python'),
        'not_inheritable': obstacle,
        'overrides': overrides,
        'warnings': [f'{package} cannot load this config as it is: {obstacle}.'] * bool(obstacle)
        + warnings,
    }


def load_natively(
    path: str,
    package: str,
    generation: Generation,
    environ: dict[str, str],
    packages: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    with _as_the_user(environ), contextlib.ExitStack() as patches:
        if generation == 'mmengine':
            config_class = patches.enter_context(packages_at(packages or {}))
        else:
            config_class = importlib.import_module('mmcv').Config
        try:
            tree = to_tree(config_class.fromfile(path, import_custom_modules=False))
        except NeedsPackage as need:
            return {'needs_package': need.args[0]}
        except (Exception, SystemExit) as error:
            raise MMFitError(
                f'{package} cannot load {path}: {type(error).__name__}: {error}'
            ) from error
        is_mmdet2 = (package, generation) == ('mmdet', 'mmcv1')
        return {'tree': expand_mmdet2_variables(tree) if is_mmdet2 else tree}


@contextlib.contextmanager
def _as_the_user(environ: dict[str, str]) -> Iterator[None]:
    """Give a config the front's variables and folder, and forget the local modules it imports."""
    own_environ, own_path, own_modules = dict(os.environ), list(sys.path), set(sys.modules)
    os.environ.clear()
    os.environ.update(environ)
    sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        yield
    finally:
        added = tuple(os.path.abspath(entry) for entry in sys.path if entry not in own_path)
        for name in set(sys.modules) - own_modules:
            file = getattr(sys.modules[name], '__dict__', {}).get('__file__') or ''
            if file.startswith(added) and not file.startswith(tuple(own_path)):
                del sys.modules[name]
        sys.path[:] = own_path
        os.environ.clear()
        os.environ.update(own_environ)


def _kind(tree: Tree) -> tuple[str, Generation] | None:
    try:
        return detect(tree)
    except MMFitError:
        return None


def _read_in_its_style(path: str, packages: Mapping[str, str]) -> tuple[Tree, Reader, bool]:
    """The tree, the reader that made it, and whether it was read in the pure-Python style."""
    if path.endswith('.py') and re.search(r'(?m)^with +read_base\(', read_config_text(path)[0]):
        return (*_read(path, packages, lazy=True), True)
    # mmengine also takes any file with an import and no `_base_` for that style; mmcv does not.
    with contextlib.suppress(MMFitError, RuntimeError, SyntaxError, AttributeError, ValueError):
        if Reader(packages).is_lazy(path):
            tree, reader = _read(path, packages, lazy=True)
            if detect(tree)[1] == 'mmengine':
                return tree, reader, True
    return (*_read(path, packages, lazy=False), False)


def _read(path: str, packages: Mapping[str, str], lazy: bool) -> tuple[Tree, Reader]:
    reader = Reader(packages)
    try:
        return to_tree(reader.read(path, lazy)), reader
    except (MMFitError, NeedsPackage):
        raise
    except (Exception, SystemExit) as error:
        raise _explain(error, reader) from error


def _explain(error: BaseException, reader: Reader) -> MMFitError:
    file = reader.current_file
    if isinstance(error, SyntaxError):
        file = error.filename if error.filename and os.path.isfile(error.filename) else file
        return MMFitError(
            f'{file}, line {error.lineno}: syntax error ({error.msg}).', 'Correct that line.'
        )
    lines = [
        frame.lineno
        for frame in traceback.extract_tb(error.__traceback__)
        if os.path.abspath(frame.filename) == file
    ]
    text = str(error.args[0] if len(error.args) == 1 else error).strip()
    if lines:
        remedy = 'A Python config is executed. Correct that line.'
        if isinstance(error, ImportError):
            remedy = 'Install that module, or run mmfit from the folder that holds it.'
        return MMFitError(f'{file}, line {lines[-1]}: {type(error).__name__}: {text}', remedy)
    return MMFitError(f'{file} cannot be loaded: {_plain_words(error, text)}', _remedy(text))


def _plain_words(error: BaseException, text: str) -> str:
    clash = re.match(r'(\w+)=.* in child config cannot inherit from base', text, re.DOTALL)
    if clash:
        return f'`{clash.group(1)}` is a dict here, but not in its base.'
    if isinstance(error, KeyError) and ' ' not in text:
        return f'its bases have no key `{text}`.'
    return text or type(error).__name__


def _remedy(text: str) -> str:
    if 'cannot inherit from base' in text:
        return 'Add _delete_=True to that dict to replace the inherited value.'
    if 'Duplicate key' in text:
        return 'Keep each top-level key in only one of the bases.'
    return 'Correct the config. tools/train.py would stop at the same point.'
