"""A resolved config as plain data: reading it, editing it and sending it as JSON."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Dict, Iterable, Iterator, Tuple, Union

Tree = Dict[str, Any]
KeyPath = Tuple[Union[str, int], ...]


@dataclass(frozen=True)
class Reference:
    """A class or function that a config names by importing it."""

    module: str
    name: str


@dataclass(frozen=True)
class Opaque:
    """Any other value that is not plain data. Only the worker unpickles it."""

    text: str
    pickled: str  # base64


class _Remove:
    def __repr__(self) -> str:
        return 'REMOVE'


REMOVE: Any = _Remove()


@dataclass(frozen=True)
class Edit:
    """Replace the whole value at `path`, or drop the key when `value` is `REMOVE`."""

    path: KeyPath
    value: Any

    @property
    def key(self) -> str:
        return '.'.join(map(str, self.path))


def lookup(tree: Any, *path: str | int, default: Any = None) -> Any:
    """The value at `path`, or `default` where the path ends early."""
    for key in path:
        in_dict = isinstance(tree, dict) and key in tree
        in_list = isinstance(tree, (list, tuple)) and isinstance(key, int) and key < len(tree)
        if not (in_dict or in_list):
            return default
        tree = tree[key]
    return tree


def walk(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Tree]]:
    """Every dict in `tree` with its path, parents first."""
    if isinstance(tree, dict):
        yield path, tree
        for key, child in tree.items():
            yield from walk(child, (*path, key))
    elif isinstance(tree, (list, tuple)):
        for index, child in enumerate(tree):
            yield from walk(child, (*path, index))


def type_name(node: Any) -> str:
    """A node's `type` without its scope or module, or '' when it has none."""
    declared = node.get('type') if isinstance(node, dict) else None
    if isinstance(declared, Reference):
        declared = declared.name
    if isinstance(declared, str):
        return declared.rpartition('.')[2]
    return getattr(declared, '__name__', '')


def apply_edits(tree: Tree, edits: Iterable[Edit]) -> Tree:
    """A new tree with the edits made. Untouched branches are shared, so never mutate a tree."""
    for edit in edits:
        tree = _replace(tree, edit.path, edit.value)
    return tree


def _replace(node: Any, path: KeyPath, value: Any) -> Any:
    key, rest = path[0], path[1:]
    if isinstance(node, (list, tuple)) and isinstance(key, int):
        changed: Any = list(node)
    elif isinstance(node, dict):
        changed = dict(node)
    else:
        changed = {}
    if value is REMOVE and lookup(node, *path, default=REMOVE) is REMOVE:
        return node
    if rest:
        changed[key] = _replace(lookup(node, key), rest, value)
    elif value is REMOVE:
        del changed[key]
    else:
        changed[key] = copy.deepcopy(value)
    return tuple(changed) if isinstance(node, tuple) else changed


def encode(value: Any) -> Any:
    """JSON-ready data that keeps tuples, non-string keys, references and opaque values apart."""
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith('$') for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {'$dict': [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {'$tuple': [encode(item) for item in value]}
    if isinstance(value, Reference):
        return {'$reference': [value.module, value.name]}
    if isinstance(value, Opaque):
        return {'$opaque': [value.text, value.pickled]}
    return value


def decode_object(data: dict[str, Any]) -> Any:
    """The inverse of `encode`, as an `object_hook` for `json.loads`."""
    if len(data) == 1:
        ((tag, content),) = data.items()
        if tag == '$tuple':
            return tuple(content)
        if tag == '$dict':
            return dict(content)
        if tag == '$reference':
            return Reference(*content)
        if tag == '$opaque':
            return Opaque(*content)
    return data
