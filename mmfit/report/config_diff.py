"""What differs between two resolved configs, key by key."""

from __future__ import annotations

from typing import Any, Iterator

from mmfit.core.tree import REMOVE, Opaque, Reference


def config_diff(old: Any, new: Any, key: str = '') -> Iterator[str]:
    """Lines that start with - for a value that went and + for one that came."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        names = list({**old, **new})
    elif _holds_dicts(old) and _holds_dicts(new) and len(old) <= len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
        names = list(new)
    else:
        for sign, value in (('-', old), ('+', new)):
            if value is not REMOVE:
                yield f'{sign} {key} = {_written(value)}'
        return
    for name in names:
        inner = f'{key}.{name}' if key else str(name)
        yield from config_diff(old.get(name, REMOVE), new.get(name, REMOVE), inner)


def _holds_dicts(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and any(isinstance(item, dict) for item in value)


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return f'dict({", ".join(f"{key}={_written(item)}" for key, item in value.items())})'
    if isinstance(value, list):
        return f'[{", ".join(map(_written, value))}]'
    if isinstance(value, Reference):
        return value.name
    return value.text if isinstance(value, Opaque) else repr(value)
