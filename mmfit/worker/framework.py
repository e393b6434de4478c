"""Import a config's package and the user's own modules, with no compiled mmcv."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import sys
import types
from contextlib import nullcontext
from itertools import accumulate
from pathlib import Path
from typing import Any, ContextManager, Sequence

from mmfit.config import dialect_for
from mmfit.config.native import to_native
from mmfit.core.errors import MMFitError
from mmfit.core.job import Generation, LoadedConfig
from mmfit.core.tree import type_name, walk
from mmfit.packages import NAMES
from mmfit.worker.missing.extensions import REPLACED, has_rules, how_to_provide, top
from mmfit.worker.missing.imports import as_optional, is_users, watch
from mmfit.worker.missing.requirements import defined_by
from mmfit.worker.missing.versions import watch_versions
from mmfit.worker.newer_types import let_own_types_win
from mmfit.worker.renamed_packages import with_present_names
from mmfit.worker.steps import failures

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

    config, renamed = with_present_names(config)
    import_package(config.package, config.generation)
    custom = [module for module in dialect_for(config).custom_imports() if module != _OWN_HOOK]
    watch(*imports, *map(str, custom))
    let_own_types_win()
    errors = {module: _try_import(module, False) for module in imports}
    for module in map(str, custom):
        errors[module] = _try_import(module, module not in imports and _is_optional(module, config))
    # An extension is named only to say that training has it, and a later file may declare it.
    failed = {name: error for name, error in errors.items() if error and not has_rules(name)}
    for module in filter(failed.__contains__, imports):
        error = failed[module]
        if isinstance(error, ModuleNotFoundError) and f'{module}.'.startswith(f'{error.name}.'):
            raise MMFitError(
                f'--import {module} failed: {type(error).__name__}: {error}',
                'Run mmfit from the folder that holds this module, and name a Python that has '
                'its dependencies with --python.',
            ) from error
        explanation = failures.explain(error, f'import {module}')
        raise MMFitError(
            f'--import {module} failed. {explanation.cause}', explanation.remedy
        ) from error
    warnings = [  # often a dataset's module, which the model may not need
        f'custom_imports: skipped {module} ({type(error).__name__}: {error}).' + _advice(error)
        for module, error in failed.items()
    ]
    steps_for(config.generation).enter_scope(config)
    return to_native(config.tree, config.generation), renamed + warnings


def _is_optional(module: str, config: LoadedConfig) -> bool:
    """Whether training goes on without it. It cannot where the module has a type that it needs."""
    if module not in dialect_for(config).optional_imports():
        return False
    spec = importlib.util.find_spec(top(module)) if top(module) else None
    if not (spec and (spec.origin or spec.submodule_search_locations)):
        return True
    place = Path(next(iter(spec.submodule_search_locations or ()), str(spec.origin)))
    defined = set()
    for depth, name in enumerate(accumulate(module.split('.'), '{}.{}'.format)):
        place = place / name.rpartition('.')[2] if depth else place
        for file in filter(Path.is_file, (place / '__init__.py', place.with_suffix('.py'))):
            defined |= defined_by(str(file), name)
    return defined.isdisjoint(type_name(node).rpartition('.')[2] for _, node in walk(config.tree))


def _advice(error: Exception) -> str:
    module = error.name if isinstance(error, ModuleNotFoundError) else None
    return f' The model was traced without it. {how_to_provide(module)}' if module else ''


@functools.lru_cache(maxsize=None)  # a second try would meet what the first one registered
def _try_import(module: str, is_optional: bool) -> Exception | None:
    if top(module) in REPLACED:
        return None
    try:
        with _as_on_a_gpu(), as_optional() if is_optional else nullcontext():
            importlib.import_module(module)
    except Exception as error:
        return error
    return None


def _as_on_a_gpu() -> ContextManager[None]:
    from mmfit.worker.hollow.early_cuda import early_cuda

    return early_cuda()


def import_package(package: str, generation: Generation) -> None:
    if 'mmcv._ext' not in sys.modules:
        stand_in = _ExtensionStandIn('mmcv._ext')
        stand_in.__spec__ = importlib.machinery.ModuleSpec('mmcv._ext', None)
        sys.modules['mmcv._ext'] = stand_in
    watch(package)
    watch_versions()
    failures.package_in_use = package
    for module in (package, f'{package}.models', f'{package}.datasets'):
        # A project with no record may be laid out in any way, or be only a scope's name.
        if package in NAMES or _exists(module):
            with _as_on_a_gpu() if _is_fork(module) else nullcontext():
                importlib.import_module(module)


def _is_fork(module: str) -> bool:
    spec = None if module in sys.modules else importlib.util.find_spec(module)
    return bool(spec and spec.origin and is_users(spec.origin))


def _exists(module: str) -> bool:
    parent = module.rpartition('.')[0]
    is_reachable = not parent or hasattr(sys.modules.get(parent), '__path__')
    return is_reachable and importlib.util.find_spec(module) is not None
