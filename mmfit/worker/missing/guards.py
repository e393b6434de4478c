"""Read from source whether code carries on when an import fails."""

from __future__ import annotations

import ast
import functools
from types import FrameType

_CATCH_IMPORT_ERRORS = {'ImportError', 'ModuleNotFoundError', 'Exception', 'BaseException'}


@functools.lru_cache(maxsize=64)
def syntax_of(file: str) -> ast.Module:
    try:
        with open(file, 'rb') as source:
            return ast.parse(source.read())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


def is_guarded(frame: FrameType) -> bool:
    """A module that only rewords the error has no other plan. A function is about to use it."""
    handler = _handler_in(frame)
    return bool(handler) and (frame.f_code.co_name != '<module>' or swallows(frame))


def swallows(frame: FrameType) -> bool:
    handler = _handler_in(frame)
    raises = isinstance(handler, ast.ExceptHandler) and isinstance(handler.body[-1], ast.Raise)
    return bool(handler) and not raises


def _handler_in(frame: FrameType) -> ast.AST | None:
    """The outermost that would catch an ImportError from the line that this frame is running."""
    code, line = frame.f_code, frame.f_lineno
    for node in ast.walk(syntax_of(code.co_filename)):
        if not isinstance(node, (ast.Try, ast.With)) or node.lineno < code.co_firstlineno:
            continue
        if not node.body[0].lineno <= line <= (node.body[-1].end_lineno or 0):
            continue
        if isinstance(node, ast.With):
            if any('suppress' in names_in(item) and _catches(item) for item in node.items):
                return node
            continue
        handler = next((h for h in node.handlers if h.type is None or _catches(h.type)), None)
        if handler:
            return handler
    return None


def _catches(node: ast.AST) -> bool:
    return not _CATCH_IMPORT_ERRORS.isdisjoint(names_in(node))


def names_in(node: ast.AST) -> set[str]:
    parts = (part for part in ast.walk(node) if isinstance(part, (ast.Name, ast.Attribute)))
    return {part.id if isinstance(part, ast.Name) else part.attr for part in parts}


def names_at(file: str, line: int) -> list[str]:
    """In the expressions that cover this line."""
    expressions = (node for node in ast.walk(syntax_of(file)) if isinstance(node, ast.expr))
    around = (node for node in expressions if node.lineno <= line <= (node.end_lineno or 0))
    return sorted({name for node in around for name in names_in(node)})
