"""Takes out of a recovered config whatever would make the frameworks import or evaluate it.

Plain data is not enough. mmengine imports a scope, and any `type` that its registries lack, as a
module; a teacher's config is another Python file; a few values reach `eval`.
"""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from typing import Any

from mmfit.core.errors import MMFitError
from mmfit.core.tree import Tree
from mmfit.packages import FRAMEWORK_MODULES, NAMES

_LIBRARIES = (*FRAMEWORK_MODULES, 'torch')
_EVALUATED_KEYS = ('dtype', 'warp_mode')
_REGISTERED_AS = {
    'BatchNorm1d': 'BN1d',
    'BatchNorm2d': 'BN',
    'SyncBatchNorm': 'SyncBN',
    'GroupNorm': 'GN',
    'LayerNorm': 'LN',
}
# Running the config never reads these, and they may name any module.
_LEFT_OUT = ('custom_imports', '_base_')


def sanitized(tree: Tree) -> Tree:
    """Raises MMFitError where the model cannot do without what would be run."""
    return {key: _vetted(key, value) for key, value in tree.items() if key not in _LEFT_OUT}


def _vetted(key: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _vetted(k, item) for k, item in value.items() if k not in _LEFT_OUT}
    if isinstance(value, (list, tuple)):
        return type(value)(_vetted(key, item) for item in value)
    if key == 'trust_remote_code' and value:
        raise _refusal(key, value)
    if not (isinstance(key, str) and isinstance(value, str)):
        return value
    if key in ('type', 'constructor') or key.endswith('_type'):
        return _registry_name(key, value)
    if (
        (key in ('default_scope', '_scope_', 'scope') and value not in _LIBRARIES)
        or (key in _EVALUATED_KEYS and not re.fullmatch(r'[\w.]*', value))
        or (key.endswith('teacher_config'))
    ):
        raise _refusal(key, value)
    return value


def _registry_name(key: str, value: str) -> str:
    if not re.fullmatch(r'[\w./ -]*', value):
        raise _refusal(key, value)
    library, *inner = value.split('.')
    if not inner:
        if _is_module(value):
            raise _refusal(key, value)
        return value
    name = inner[-1]
    if library not in _LIBRARIES:
        raise _refusal(key, value)
    if len(inner) == 1 and library in NAMES and name[:1].isupper():
        return value  # a registry's scope, as in mmpretrain.ConvNeXt
    # A pure-Python config dumps each class as its import path.
    return _registry_name(key, _REGISTERED_AS.get(name, name))


def _is_module(name: str) -> bool:
    if not name or name in sys.modules or name == 'random':
        return False
    spec = importlib.util.find_spec(name)  # of a top-level name, so nothing is imported
    here = (f'{name}.py', os.path.join(name, '__init__.py'))
    return bool(spec and spec.origin) or any(map(os.path.isfile, here))


def _refusal(key: str, value: Any) -> MMFitError:
    return MMFitError(
        f'The config in the log has {key}={value!r}, which would import or run code that mmfit '
        'does not know, and nothing from a log is executed.',
        'If you trust the config, pass the file itself to `mmfit estimate` or `mmfit fit`.',
    )
