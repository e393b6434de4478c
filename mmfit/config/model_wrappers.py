"""Top-level keys that a fork's train script puts around `model`, such as a teacher and student.

`model` stays where it is in the tree, so that an edit of it means the same in the child.
"""

from __future__ import annotations

from mmfit.core.tree import Tree, type_name

WHOLE_MODEL = '${model}'
ADAPTATION_KEY = 'uda'  # read by `build_train_model`, in the forks for domain adaptation


def wrapper_key(tree: Tree) -> str:
    """The key of what is trained in the place of `model`, or ''."""
    for key, node in tree.items():
        if key in ('model', 'model_wrapper') or not type_name(node):
            continue
        if key == ADAPTATION_KEY or WHOLE_MODEL in node.values():
            return key
    return ''


def wrapper_keys(tree: Tree) -> Tree:
    """The part of the tree that building the wrapper reads."""
    key = wrapper_key(tree)
    return {each: tree[each] for each in (key, 'runner') if key and each in tree}
