"""Import a config's package and the user's own modules, with no compiled mmcv."""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys
import types
from dataclasses import dataclass
from typing import Any, Sequence

from mmfit.core.errors import MMFitError
from mmfit.core.job import Generation
from mmfit.core.tree import Tree, lookup

# mmfit's own hook is not part of the model, and needs packages that a worker may lack.
_SKIPPED_IMPORTS = frozenset({'mmfit.hooks'})


@dataclass(frozen=True)
class Activation:
    cfg: Any  # the generation's own Config
    warnings: tuple[str, ...] = ()


class _ExtensionStandIn(types.ModuleType):
    """Takes the place of `mmcv._ext`. The Python wrappers in `mmcv.ops` stay the real ones."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith('__'):
            raise AttributeError(name)

        def kernel(*args: Any, **kwargs: Any) -> Any:
            from mmfit.worker.hollow.mmcv_ops import run_kernel

            return run_kernel(name, *args, **kwargs)

        return kernel


def activate(
    tree: Tree, package: str, generation: Generation, imports: Sequence[str] = ()
) -> Activation:
    """Make every type that the config names buildable."""
    from mmfit.config.native import to_native

    import_package(package, generation)
    for module in imports:
        try:
            _import_user_module(module)
        except Exception as error:
            raise MMFitError(
                f'--import {module} failed: {type(error).__name__}: {error}',
                'Run mmfit from the folder that holds this module, and name a Python that has '
                'its dependencies with --python.',
            ) from error
    warnings = tuple(filter(None, map(_try_custom_import, _custom_imports(tree))))
    if generation == 'mmengine':
        scope = tree.get('default_scope') or package
        _enter_scope(package if scope == 'mmcls' else scope)  # mmpretrain serves mmcls 1.0rc
    return Activation(to_native(tree, generation), warnings)


def import_package(package: str, generation: Generation) -> None:
    if 'mmcv._ext' not in sys.modules:
        stand_in = _ExtensionStandIn('mmcv._ext')
        stand_in.__spec__ = importlib.machinery.ModuleSpec('mmcv._ext', None)
        sys.modules['mmcv._ext'] = stand_in
    for part in ('models', 'datasets'):
        importlib.import_module(f'{package}.{part}')


def _custom_imports(tree: Tree) -> list[str]:
    modules = lookup(tree, 'custom_imports', 'imports') or []
    modules = [modules] if isinstance(modules, str) else modules
    return [module for module in modules if module not in _SKIPPED_IMPORTS]


def _try_custom_import(module: str) -> str | None:
    """A dataset module is often missing where mmfit runs, and the model may not need it."""
    try:
        _import_user_module(module)
    except Exception as error:
        return f'custom_imports: skipped {module} ({type(error).__name__}: {error}).'
    return None


def _import_user_module(module: str) -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.import_module(module)


def _enter_scope(scope: str) -> None:
    from mmengine.registry import DefaultScope

    current = DefaultScope.get_current_instance()
    if current is None or current.scope_name != scope:
        # The newest instance is the current one, so each switch needs a new name.
        DefaultScope.get_instance(f'mmfit-{len(DefaultScope._instance_dict)}', scope_name=scope)
