"""Digests of the base's values that a child's edits were worked out from.

These are stored in headers, so the way a value is digested must not change.
"""

from __future__ import annotations

import hashlib
import os
from fractions import Fraction
from typing import Any, Collection, Iterable, Iterator, Mapping

from mmfit.config import dialect_for
from mmfit.config.origins import CHANCE, Origins, origins
from mmfit.config.recipe.finding import find_recipe, written_values
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Edit, KeyPath, Opaque, Reference, lookup

# What a child depends on besides the keys that it sets. No key has such a name.
RECIPE, COUNTS, RATES = 'the batch or lr', 'the iteration counts', 'the rates that follow the lr'

_DIGITS = 8
_ANY_VALUE = '*'


def fingerprint(
    base: LoadedConfig, names: Iterable[str], gpus: int, base_batch: int | None
) -> dict[str, str]:
    """A digest for each name, which is a dotted key or one of the three above."""
    dialect, made_from = dialect_for(base), origins(base)
    values = dict(_by_key(base.tree))

    def value_of(name: str) -> Any:
        if name == RECIPE:
            recipe, now = find_recipe(base, gpus, base_batch), written_values(base)
            totals = recipe.total_batch, recipe.iteration_batch, recipe.lr_batch
            return [*totals, now.batch, now.accumulation, now.lr]
        if name in (COUNTS, RATES):
            # Whatever would be rescaled, so that one which the base gains later shows too.
            rescale = dialect.rescale_iterations if name == COUNTS else dialect.lr_factor
            edits = rescale(Fraction(2))
            return sorted(
                repr((_unindexed(edit.path), _steady(edit.value, '', {}))) for edit in edits
            )
        return _steady(values.get(name), name.rpartition('.')[2], made_from)

    return {
        name: hashlib.sha256(ascii(value_of(name)).encode()).hexdigest()[:_DIGITS] for name in names
    }


def own_digest(child: LoadedConfig, names: Iterable[str]) -> str:
    """Of what a child has at the keys among `names`, and of its work_dir."""
    keys = sorted({'work_dir', *names} - {RECIPE, COUNTS, RATES})
    values = fingerprint(child, keys, 1, None)
    folder = str(child.tree.get('work_dir'))
    if os.path.isabs(folder) and not origins(child).get('work_dir'):  # written out, so it is steady
        values['work_dir'] = folder
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:_DIGITS]


def changed_since(
    stored: Mapping[str, str], base: LoadedConfig, gpus: int, base_batch: int | None
) -> list[str]:
    now = fingerprint(base, stored, gpus, base_batch)
    return [name for name in stored if now[name] != stored[name]]


def keys_behind(base: LoadedConfig, pinned: Collection[KeyPath]) -> list[str]:
    """The keys that a child sets, with the type of each model part or list item that holds one."""
    typed = [
        (*path[:-1], 'type')
        for path in pinned
        if path[0] == 'model' or any(isinstance(key, int) for key in path)
        if lookup(base.tree, *path[:-1], 'type')
    ]
    return list(dict.fromkeys(Edit(path, None).key for path in (*pinned, *typed)))


def _by_key(node: Any, path: KeyPath = ()) -> Iterator[tuple[str, Any]]:
    yield Edit(path, None).key, node
    if isinstance(node, (dict, list, tuple)):
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _by_key(item, (*path, key))


def _unindexed(path: KeyPath) -> KeyPath:
    return tuple(key for key in path if not isinstance(key, int))


def _steady(value: Any, key: Any, made_from: Origins) -> Any:
    """`value` without what differs between machines or from one load to the next."""
    if isinstance(value, dict):
        names = sorted((name for name in value if name != '_scope_'), key=str)
        return {str(name): _steady(value[name], name, made_from) for name in names}
    if isinstance(value, (list, tuple)):
        return [_steady(item, key, made_from) for item in value]
    origin = made_from.get(key, frozenset())
    if CHANCE in origin or (isinstance(value, str) and (origin or os.path.isabs(value))):
        return _ANY_VALUE
    if isinstance(value, Reference):
        return value.name
    if isinstance(value, Opaque):
        # An object's text may hold its address, and a set's follows the hash seed.
        return _ANY_VALUE if '0x' in value.text else _ordered(value.text)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _ordered(text: str) -> Any:
    return sorted(text.strip('{}').split(', ')) if text.startswith('{') else text
