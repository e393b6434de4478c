"""Tell a method that hands on another's sample, perhaps after retries, from one that makes it."""

from __future__ import annotations

import ast
import inspect
import textwrap
from typing import AbstractSet, Any

_READERS = frozenset({'_rand_another', 'full_init', 'get_data_info', '__len__'})


def only_forwards(method: Any, makers: AbstractSet[str]) -> bool:
    """Whether all that it can return is the untouched result of one of its object's `makers`."""
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(method))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return False
    if not isinstance(function, ast.FunctionDef) or function.decorator_list:
        return False
    nodes = list(ast.walk(function))
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}

    def is_sample(value: ast.AST | None) -> bool:
        if isinstance(value, ast.Subscript):
            return _is_self(value.value)
        if not (isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute)):
            return False
        on_base = isinstance(value.func.value, ast.Name) and any(map(_is_self, value.args[:1]))
        return value.func.attr in makers and (_is_self(value.func.value) or on_base)

    def is_harmless(use: ast.Name) -> bool:
        parent = parents[use]
        if isinstance(parent, (ast.Assign, ast.NamedExpr)):
            is_alone = len(getattr(parent, 'targets', [use])) == 1
            return is_alone and (is_sample(parent.value) or _is_none(parent.value))
        return isinstance(parent, (ast.Return, ast.Compare, ast.If, ast.While, ast.UnaryOp))

    def is_handed_on(value: ast.AST | None) -> bool:
        if not isinstance(value, ast.Name):
            return is_sample(value) or _is_none(value)
        uses = (node for node in nodes if isinstance(node, ast.Name) and node.id == value.id)
        return all(map(is_harmless, uses))

    def may_set_the_size(node: ast.AST) -> bool:
        if not isinstance(node, ast.Attribute):
            return False
        is_called = getattr(parents[node], 'func', None) is node
        acts = isinstance(node.ctx, ast.Store) or (is_called and node.attr not in makers | _READERS)
        return node.attr == 'pipeline' or (acts and _belongs_to_self(node))

    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    retunes = any(map(may_set_the_size, nodes))
    return not retunes and any(map(is_sample, nodes)) and all(map(is_handed_on, returned))


def _belongs_to_self(node: ast.AST) -> bool:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return _is_self(node)


def _is_self(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id == 'super'
    return isinstance(node, ast.Name) and node.id == 'self'


def _is_none(node: ast.AST | None) -> bool:
    return node is None or (isinstance(node, ast.Constant) and node.value is None)
