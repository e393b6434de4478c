"""Between the frameworks' Config objects and plain trees."""

from __future__ import annotations

import base64
import contextlib
import functools
import importlib
import inspect
import pickle
from typing import Any, Callable

from mmfit.config import DIALECTS
from mmfit.core.errors import MMFitError
from mmfit.core.job import Generation
from mmfit.core.tree import Opaque, Reference, Tree

_PICKLE_PROTOCOL = 4  # the two ends may be different Pythons


def to_tree(config: Any) -> Tree:
    """Plain data from a Config of either generation, or a dict. Lazy imports stay unimported."""
    attributes = getattr(config, '__dict__', {})
    content = attributes.get('_cfg_dict', config)
    if not isinstance(content, dict):
        raise MMFitError(
            f'A config must be a path, a Config or a dict, not {type(config).__name__}.'
        )
    imported_names = attributes.get('_imported_names', ())
    return {
        key: value
        for key, value in _plain(content).items()
        if key not in imported_names and not _is_leftover(value)
    }


def to_native(tree: Tree, generation: Generation, *, lazy: bool = False) -> Any:
    """The generation's own Config, with references imported and opaque values restored.

    With `lazy`, mmengine's references stay as in a read_base() config. A Runner needs that,
    because it dumps its config and real classes cannot be dumped.
    """
    library = importlib.import_module(DIALECTS[generation].library)
    resolve = _lazy_object if lazy and DIALECTS[generation].lazy_imports else _import_reference
    return library.Config(_restore(tree, resolve))


def _is_leftover(value: Any) -> bool:
    """Whether a top-level name is a by-product of the config's code, such as a closed file."""
    is_module = isinstance(value, Reference) and not value.name
    return is_module or (isinstance(value, Opaque) and not value.pickled)


def _plain(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str, Reference, Opaque):
        return value
    if isinstance(value, dict):
        # dict.items, because ConfigDict.items imports lazy values.
        return {_plain(key): _plain(item) for key, item in dict.items(value)}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(_plain(item) for item in value)
    if kind.__module__ == 'mmengine.config.lazy':
        return _lazy_reference(value)
    if kind.__module__ == 'numpy' and kind.__name__ != 'ndarray' and hasattr(value, 'item'):
        return _plain(value.item())
    if inspect.ismodule(value):
        return Reference(value.__name__, '')
    try:
        pickled = pickle.dumps(value, _PICKLE_PROTOCOL)
    except Exception:
        return Opaque(f'<{kind.__name__}>', '')
    if (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__:
        return Reference(value.__module__, value.__qualname__)
    return Opaque(repr(value), base64.b64encode(pickled).decode())


def _lazy_reference(value: Any) -> Reference:
    """`name` is dotted for an attribute of what was imported, and empty for a module."""
    # Both lazy classes invent any attribute that is asked of them, hence vars().
    fields = vars(value)
    if 'source' not in fields:
        return Reference(value.module, fields['_imported'] or '')
    source = _lazy_reference(fields['source'])
    return Reference(source.module, f'{source.name}.{fields["name"]}'.lstrip('.'))


def _restore(value: Any, resolve: Callable[[Reference, Any], Any], key: Any = None) -> Any:
    if isinstance(value, dict):
        return {
            _restore(name, resolve): _restore(item, resolve, name) for name, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        return type(value)(_restore(item, resolve, key) for item in value)
    if isinstance(value, Reference):
        return resolve(value, key)
    if isinstance(value, Opaque):
        return _unpickle(value, key)
    return value


def _lazy_object(reference: Reference, key: Any) -> Any:
    from mmengine.config.lazy import LazyObject

    first, *attributes = reference.name.split('.')
    return functools.reduce(getattr, attributes, LazyObject(reference.module, first or None))


def _import_reference(reference: Reference, key: Any) -> Any:
    dotted = f'{reference.module}.{reference.name}'.rstrip('.')
    try:
        target = importlib.import_module(reference.module)
        for name in filter(None, reference.name.split('.')):
            if inspect.ismodule(target) and not hasattr(target, name):
                with contextlib.suppress(ModuleNotFoundError):
                    importlib.import_module(f'{target.__name__}.{name}')
            target = getattr(target, name)
    except (ImportError, AttributeError) as error:
        if key == 'type':
            # Like the framework, fail only if this part of the config is ever built.
            return dotted
        raise MMFitError(
            f'The config imports {dotted} for `{key}`, which failed: {error}',
            'Run mmfit from the folder that holds this module, or install it.',
        ) from error
    return target


def _unpickle(value: Opaque, key: Any) -> Any:
    try:
        return pickle.loads(base64.b64decode(value.pickled))
    except Exception as error:
        raise MMFitError(
            f'The value of `{key}` in the config, {value.text}, cannot be passed to the worker.',
            'Use plain data there, or a class or function that is imported from a module.',
        ) from error
