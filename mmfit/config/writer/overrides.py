"""The least that a child must say to turn its base into the fitted config."""

from __future__ import annotations

from typing import Any, Iterator

from mmfit.core.difference import same
from mmfit.core.tree import KeyPath, Tree


def merged_overrides(base: Tree, fitted: Tree) -> Tree:
    """The body of a `_base_` child, whose dicts are merged into the base's and lists are not."""
    unset = {key: None for key in base if key not in fitted}  # a child cannot drop a variable
    return _changed_items(base, {**fitted, **unset})


def pinned_paths(body: Tree, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Where that body hides the base's value, whatever it later becomes."""
    for key, value in body.items():
        if isinstance(value, dict) and value and not value.get('_delete_'):
            yield from pinned_paths(value, (*path, key))
        else:
            yield (*path, key)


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
