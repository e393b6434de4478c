"""Which of the fallbacks for missing packages can have changed a model.

A fork guards a dozen imports for datasets and other models. One counts only if code that the
model's classes can reach reads a name that its `try` statement, or its probe, decided.
"""

from __future__ import annotations

import ast
import functools
import sys
import types
from typing import Any, Iterable, Iterator

from mmfit.worker.missing import imports
from mmfit.worker.missing.extensions import REPLACED, top
from mmfit.worker.missing.guards import names_in, syntax_of
from mmfit.worker.missing.stand_ins import FailedImport

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def taken_by(parts: Iterable[object]) -> list[FailedImport]:
    """`parts` are the model's modules."""
    if not imports.fallbacks:
        return []
    reached = _reachable(parts)
    return [
        failed
        for (failed, file, line), namespace in imports.fallbacks.items()
        if not _has_alternative(failed)
        and any(_depends(each, file, line, namespace) for each in reached)
    ]


def missing_kernel() -> str | None:
    """The first kernel with rules that the user's code has had to do without."""
    lacking = (failed for failed, _, _ in imports.fallbacks if not _has_alternative(failed))
    return next((top(each.module) for each in lacking if top(each.module) in REPLACED), None)


def _has_alternative(failed: FailedImport) -> bool:
    """The selective scan comes in variants whose names differ only in their ending."""
    present = (each.module for each in imports.stood_in if each.file == failed.file)
    family = failed.module.partition('_cuda')[0]
    return any(module.startswith(f'{family}_cuda') for module in present)


def _depends(user: Any, file: str, line: int, namespace: dict[str, Any]) -> bool:
    function_line, decided = _decided_at(file, line)
    decided &= set(namespace)  # to read a name that was left undefined would have failed
    if isinstance(user, type):
        return any(namespace.get(name) is user for name in decided)
    code = user.__code__
    if function_line and (code.co_filename, code.co_firstlineno) == (file, function_line):
        return True
    names = _names_of(code)
    if user.__globals__ is namespace:
        return not decided.isdisjoint(names)
    # From another module: `from x import NAME`, or `x.NAME`.
    named = [user.__globals__.get(name) for name in names]
    if any(type(each) is types.ModuleType and vars(each) is namespace for each in named):
        return not decided.isdisjoint(names)
    return any(
        name in user.__globals__ and name in namespace and user.__globals__[name] is namespace[name]
        for name in decided & names
    )


@functools.lru_cache(maxsize=None)
def _decided_at(file: str, line: int) -> tuple[int, frozenset[str]]:
    """The first line of the function around `line`, or 0, and the globals that depend on it."""
    syntax = syntax_of(file)
    around = [
        node for node in ast.walk(syntax) if isinstance(node, _FUNCTIONS) and _has(node, line)
    ]
    decided: set[str] = set()
    for statement in syntax.body:
        if _has(statement, line) or not decided.isdisjoint(_read_at_import(statement)):
            decided.update(_bound_by(statement))
    first = min(node.lineno for node in [around[-1], *around[-1].decorator_list]) if around else 0
    is_method = around and around[0] not in syntax.body
    return first, frozenset(() if is_method else decided)


def _has(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _read_at_import(statement: ast.stmt) -> set[str]:
    if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        parts = [*statement.decorator_list, *getattr(statement, 'bases', ())]
        return {name for part in parts for name in names_in(part)}
    return names_in(statement)


def _bound_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition('.')[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from _bound_by(child)


@functools.lru_cache(maxsize=None)
def _names_of(code: types.CodeType) -> frozenset[str]:
    inner = (_names_of(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(code.co_names).union(*inner)


def _reachable(parts: Iterable[object]) -> list[Any]:
    """The parts' classes, and the user's functions that their methods may lead to."""
    parts = list(parts)
    classes = list({base: None for part in parts for base in type(part).__mro__})
    pending: list[Any] = [*classes, *(each for part in parts for each in vars(part).values())]
    seen: dict[int, Any] = {}
    functions = []
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        kind = type(item)
        if kind in (staticmethod, classmethod, types.MethodType):
            pending.append(item.__func__)
        elif kind is functools.partial:
            pending += [item.func, *item.args, *item.keywords.values()]
        elif kind is types.FunctionType:
            pending.append(vars(item).get('__wrapped__'))
            if imports.is_project(item.__code__.co_filename):
                functions.append(item)
                pending += _named_by(item)
        elif issubclass(kind, type) and _is_users_class(item) and _may_run(item, classes):
            pending += [*vars(item).values(), *item.__bases__]
    return [*classes, *functions]


def _may_run(kind: type, classes: list[type]) -> bool:
    """A layer that code mentions, but of which the model has none, does not."""
    return kind in classes or not hasattr(kind, 'named_modules')


def _is_users_class(kind: type) -> bool:
    return imports.is_project(getattr(sys.modules.get(kind.__module__), '__file__', None) or '<')


def _named_by(function: types.FunctionType) -> Iterator[Any]:
    names = _names_of(function.__code__)
    for item in (function.__globals__.get(name) for name in names):
        yield item
        if type(item) is types.ModuleType:
            yield from (vars(item).get(name) for name in names)
