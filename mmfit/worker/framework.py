"""Import a config's package and the user's own modules, with no compiled mmcv."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import sys
import types
from typing import Any, Sequence

from mmfit.config import dialect_for
from mmfit.config.native import to_native
from mmfit.core.errors import MMFitError
from mmfit.core.job import Generation, LoadedConfig
from mmfit.packages import NAMES
from mmfit.worker.missing.imports import watch

# mmfit's own hook is not part of the model, and needs packages that a worker may lack.
_OWN_HOOK = 'mmfit.hooks'


class _ExtensionStandIn(types.ModuleType):
    """Takes the place of `mmcv._ext`. The Python wrappers in `mmcv.ops` stay the real ones."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith('__'):
            raise AttributeError(name)

        def kernel(*args: Any, **kwargs: Any) -> Any:
            from mmfit.worker.hollow.mmcv_ops import run_kernel

            return run_kernel(name, *args, **kwargs)

        return kernel


def activate(config: LoadedConfig, imports: Sequence[str] = ()) -> tuple[Any, list[str]]:
    """Make every type buildable. Returns the generation's own Config, and the imports skipped."""
    from mmfit.runtime.steps import steps_for

    import_package(config.package, config.generation)
    custom = [module for module in dialect_for(config).custom_imports() if module != _OWN_HOOK]
    watch(*imports, *map(str, custom))
    for module in imports:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise MMFitError(
                f'--import {module} failed: {type(error).__name__}: {error}',
                'Run mmfit from the folder that holds this module, and name a Python that has '
                'its dependencies with --python.',
            ) from error
    warnings = [warning for module in custom for warning in _import_or_skip(str(module))]
    steps_for(config.generation).enter_scope(config)
    return to_native(config.tree, config.generation), warnings


@functools.lru_cache(maxsize=None)  # a second try would meet what the first one registered
def _import_or_skip(module: str) -> tuple[str, ...]:
    try:
        importlib.import_module(module)
    except Exception as error:  # often a dataset's module, which the model may not need
        return (f'custom_imports: skipped {module} ({type(error).__name__}: {error}).',)
    return ()


def import_package(package: str, generation: Generation) -> None:
    if 'mmcv._ext' not in sys.modules:
        stand_in = _ExtensionStandIn('mmcv._ext')
        stand_in.__spec__ = importlib.machinery.ModuleSpec('mmcv._ext', None)
        sys.modules['mmcv._ext'] = stand_in
    watch(package)
    for module in (package, f'{package}.models', f'{package}.datasets'):
        # A project with no record may be laid out in any way, or be only a scope's name.
        if package in NAMES or _exists(module):
            importlib.import_module(module)


def _exists(module: str) -> bool:
    parent = module.rpartition('.')[0]
    is_reachable = not parent or hasattr(sys.modules.get(parent), '__path__')
    return is_reachable and importlib.util.find_spec(module) is not None
