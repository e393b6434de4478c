"""The least that a child must say to turn its base into the fitted config."""

from __future__ import annotations

from typing import Any, Iterator

from mmfit.tree import REMOVE, KeyPath, Tree


def same(first: Any, second: Any) -> bool:
    """Equal, and of one type: the frameworks tell 512 from 512.0 and a tuple from a list."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same(first[k], second[k]) for k in first)
    if isinstance(first, (list, tuple)):
        return len(first) == len(second) and all(map(same, first, second))
    return first == second or (first != first and second != second)


def merged_overrides(base: Tree, fitted: Tree) -> Tree:
    """The body of a `_base_` child, whose dicts are merged into the base's and lists are not."""
    unset = {key: None for key in base if key not in fitted}  # a child cannot drop a variable
    return _changed_items(base, {**fitted, **unset})


def _changed_items(old: Tree, new: Tree) -> Tree:
    # `_delete_` on a key that the base lacks would stay in the config as a literal key.
    return {
        key: _override(old[key], value) if key in old else value
        for key, value in new.items()
        if key not in old or not same(old[key], value)
    }


def _override(old: Any, new: Any) -> Any:
    if not isinstance(new, dict):
        return new
    if isinstance(old, dict) and old.keys() <= new.keys():
        return _changed_items(old, new)
    return {'_delete_': True, **new}


def assignments(old: Any, new: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """The statements of a `read_base()` child, which edits its base's values in place."""
    if same(old, new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (*new, *(key for key in old if key not in new)):
            yield from assignments(old.get(key, REMOVE), new.get(key, REMOVE), (*path, key))
    elif _same_shape(old, new):
        for index, (before, after) in enumerate(zip(old, new)):
            yield from assignments(before, after, (*path, index))
    else:
        yield path, new


def _same_shape(old: Any, new: Any) -> bool:
    """Lists of the same components, so that editing their members is clearer than restating."""
    if not (isinstance(old, list) and isinstance(new, list) and len(old) == len(new)):
        return False
    return all(
        isinstance(a, dict) and isinstance(b, dict) and a.get('type') == b.get('type')
        for a, b in zip(old, new)
    )
