"""Where two configs differ."""

from __future__ import annotations

from typing import Any, Callable, Iterator

from mmfit.core.tree import REMOVE, Edit, KeyPath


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


def differences(
    old: Any, new: Any, by_item: Callable[[Any, Any], bool], path: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Each path that differs with its two values, `REMOVE` where one side lacks it.

    Dicts are compared key by key, and two sequences item by item where `by_item` says so.
    """
    if same(old, new):
        return
    if isinstance(old, (list, tuple)) and isinstance(new, (list, tuple)) and by_item(old, new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**new, **old}:
            before, after = old.get(key, REMOVE), new.get(key, REMOVE)
            yield from differences(before, after, by_item, (*path, key))
    else:
        yield path, old, new


def edits_between(old: Any, new: Any) -> list[Edit]:
    """The edits that turn `old` into `new`."""
    return [Edit(path, value) for path, _, value in differences(old, new, _same_components)]


def unscoped(node: Any, package_path: str) -> Any:
    """Without the `_scope_` keys that mmengine adds to the parts of a `package::` base."""
    if isinstance(node, (list, tuple)):
        return type(node)(unscoped(item, package_path) for item in node)
    if not isinstance(node, dict):
        return node
    if '_scope_' in node and not package_path.startswith(f'{node["_scope_"]}::'):
        return node  # inside another package's part, a scope does choose the registry
    return {key: unscoped(item, package_path) for key, item in node.items() if key != '_scope_'}


def _same_components(old: Any, new: Any) -> bool:
    """For such lists, editing their members is clearer than restating them."""
    if not (isinstance(old, list) and isinstance(new, list) and len(old) == len(new)):
        return False
    return all(
        isinstance(a, dict) and isinstance(b, dict) and a.get('type') == b.get('type')
        for a, b in zip(old, new)
    )
