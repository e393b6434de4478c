"""What differs between two resolved configs, key by key."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

from mmfit.core.difference import differences
from mmfit.core.tree import REMOVE, Opaque, Reference, Tree


def config_diff(old: Tree, new: Tree) -> Iterator[str]:
    """Lines that start with - for a value that went and + for one that came."""
    for path, after, before in differences(new, old, _by_item):  # in the order of the old keys
        for sign, value in (('-', before), ('+', after)):
            if value is not REMOVE and before != after:
                yield f'{sign} {".".join(map(str, path))} = {_written(value)}'


def _by_item(new: Sequence[Any], old: Sequence[Any]) -> bool:
    hold_dicts = all(any(isinstance(item, dict) for item in items) for items in (old, new))
    return hold_dicts and len(old) <= len(new)


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return f'dict({", ".join(f"{key}={_written(item)}" for key, item in value.items())})'
    if isinstance(value, list):
        return f'[{", ".join(map(_written, value))}]'
    if isinstance(value, Reference):
        return value.name
    return value.text if isinstance(value, Opaque) else repr(value)
