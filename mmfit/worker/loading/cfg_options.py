"""What the training scripts do to a config after reading it."""

from __future__ import annotations

import difflib
import os
import re
from typing import Any, Callable, Mapping, Sequence

from mmfit.config.model_wrappers import WHOLE_MODEL, wrapper_key
from mmfit.config.native import to_tree
from mmfit.core.errors import MMFitError
from mmfit.core.tree import REMOVE, KeyPath, Tree, lookup

_VARIABLE = re.compile(r'\$\{([\w.]+)\}')
_EXAMPLE = "Write KEY=VALUE, such as model.backbone.with_cp=True or 'img_scale=(1333,800)'."


def apply_options(
    tree: Tree, options: Sequence[str] | Mapping[str, Any]
) -> tuple[Tree, list[tuple[KeyPath, Any]], list[str]]:
    """The tree with --cfg-options merged in, what they changed, and warnings."""
    from mmengine.config import Config

    values = options if isinstance(options, Mapping) else dict(map(_parse_option, options))
    if not values:
        return tree, [], []
    config = Config(tree)
    try:
        # All at once, as in tools/train.py, so that `_delete_` meets its siblings.
        config.merge_from_dict(dict(values))
    except Exception as error:
        raise _refusal(tree, values, error) from error
    merged = to_tree(config)
    paths = dict.fromkeys(_changed_path(tree, merged, key) for key in values)
    overrides = [
        (path, lookup(merged, *path))
        for path in paths
        if not any(path[:length] in paths for length in range(1, len(path)))
        and lookup(merged, *path) != lookup(tree, *path, default=REMOVE)
    ]
    warnings = filter(None, (_typo_warning(tree, key) for key in values))
    return merged, overrides, list(warnings)


def expand_variables(tree: Tree) -> Tree:
    """mmdet 2's `${key}` values, `model_wrapper` and MMDET_DATASETS."""

    def value_of(key: str) -> Any:
        return lookup(tree, *key.split('.'), default=f'${{{key}}}')

    def expand(text: str) -> Any:
        whole = _VARIABLE.fullmatch(text)
        if whole:
            return value_of(whole.group(1))
        return _VARIABLE.sub(lambda match: str(value_of(match.group(1))), text)

    expanded = _map_strings(tree, expand)
    if 'log_config' in tree:  # loggers quote keys that a child may change, and bear on no memory
        expanded['log_config'] = tree['log_config']
    key = wrapper_key(tree)
    if key:  # its reference is followed when it is built, so that it sees every edit of `model`
        expanded[key].update({name: it for name, it in tree[key].items() if it == WHOLE_MODEL})
    if expanded.get('model_wrapper') is not None:
        expanded['model'] = expanded.pop('model_wrapper')
    old_root, new_root = expanded.get('data_root'), os.environ.get('MMDET_DATASETS')
    if new_root and old_root and isinstance(old_root, str):
        expanded['data'] = _map_strings(
            expanded['data'], lambda text: text.replace(old_root, new_root)
        )
        expanded['data_root'] = new_root
    return expanded


def _map_strings(node: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(node, dict):
        return {key: _map_strings(item, change) for key, item in node.items()}
    if isinstance(node, (list, tuple)):
        return type(node)(_map_strings(item, change) for item in node)
    return change(node) if isinstance(node, str) else node


def _parse_option(option: str) -> tuple[str, Any]:
    from mmengine.config import DictAction

    key, equals, text = option.partition('=')
    if not equals or not all(key.split('.')):
        raise MMFitError(f'--cfg-options {option} is not of the form KEY=VALUE.', _EXAMPLE)
    try:
        return key, DictAction._parse_iterable(text)
    except (AssertionError, RecursionError) as error:
        raise MMFitError(f'--cfg-options {option} has unbalanced brackets.', _EXAMPLE) from error


def _key_path(tree: Tree, key: str) -> KeyPath:
    path: KeyPath = ()
    for part in key.split('.'):
        is_index = part.isdigit() and isinstance(lookup(tree, *path), list)
        path = (*path, int(part) if is_index else part)
    return path


def _changed_path(before: Tree, after: Tree, key: str) -> KeyPath:
    path = _key_path(before, key)
    while len(path) > 1 and lookup(after, *path, default=REMOVE) is REMOVE:
        path = path[:-1]  # `_delete_` was consumed, and replaced its parent
    return path


def _refusal(tree: Tree, values: Mapping[str, Any], error: Exception) -> MMFitError:
    for key in map(str, values):
        path = _key_path(tree, key)
        for length in range(1, len(path)):
            node, step = lookup(tree, *path[:length], default={}), path[length]
            parent = '.'.join(map(str, path[:length]))
            if isinstance(node, list) and not (isinstance(step, int) and step < len(node)):
                return MMFitError(
                    f'--cfg-options {key}: `{parent}` is a list of {len(node)}.',
                    'Follow it with the index of an item, counted from 0.',
                )
            if not isinstance(node, (dict, list)):
                return MMFitError(
                    f'--cfg-options {key}: `{parent}` is {node!r}, which has no keys.',
                    f'Set `{parent}` itself, or add {parent}._delete_=True to replace it.',
                )
            if isinstance(step, int) and length == len(path) - 1:
                return MMFitError(
                    f'--cfg-options {key}: the frameworks cannot replace one item of a list.',
                    f'Set a key inside the item, or the whole of `{parent}`.',
                )
    return MMFitError(f'--cfg-options cannot be applied: {error}', _EXAMPLE)


def _typo_warning(tree: Tree, key: str) -> str | None:
    """The frameworks accept any key, so a misspelt one silently does nothing."""
    path = _key_path(tree, key)
    for length, step in enumerate(path):
        node = lookup(tree, *path[:length])
        if isinstance(node, dict) and step not in node:
            close = difflib.get_close_matches(str(step), list(map(str, node)), n=1, cutoff=0.85)
            if close:
                return f'--cfg-options {key} adds the new key `{step}`. Did you mean `{close[0]}`?'
            break
    return None
