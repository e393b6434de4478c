"""Read from source which packages a module cannot be imported without, and what it registers."""

from __future__ import annotations

import ast
import functools
import sys
from pathlib import Path
from typing import Iterator

from mmfit.worker.missing.guards import names_in, syntax_of


def required_by(file: str, module: str) -> frozenset[str]:
    return _followed(file, module)[1]


def decorating(file: str) -> set[str]:
    """The names in the decorators that importing it always runs."""
    decorators = (it for node in syntax_of(file).body for it in getattr(node, 'decorator_list', ()))
    return {name for decorator in decorators for name in names_in(decorator)}


def defined_by(file: str, module: str) -> set[str]:
    """The types that importing it adds. One that replaces another by force is not new."""
    statements = (it for each in _followed(file, module)[0] for it in syntax_of(str(each)).body)
    names = set()
    for node in statements:
        is_definition = isinstance(node, (ast.ClassDef, ast.FunctionDef))
        heads = node.decorator_list if is_definition else [node]  # type: ignore[attr-defined]
        parts = [part for head in heads for part in ast.walk(head)]
        is_forced = any(isinstance(it, ast.keyword) and it.arg == 'force' for it in parts)
        if is_forced and (not is_definition or _is_stock(getattr(node, 'name', ''))):
            continue
        if any('register' in name for head in heads for name in names_in(head)):
            names |= {getattr(node, 'name', ''), *(n for head in heads for n in names_in(head))}
            names |= {str(it.value) for it in parts if isinstance(it, ast.Constant)}
    return names - {''}


def _is_stock(name: str) -> bool:
    stock = (module for key, module in list(sys.modules.items()) if key.startswith('mm'))
    return any(name in getattr(module, '__dict__', ()) for module in stock)


@functools.lru_cache(maxsize=None)
def _followed(file: str, module: str) -> tuple[list[Path], frozenset[str]]:
    """Follows unconditional imports through the files that share the module's top folder."""
    start = Path(file)
    root = start.parents[
        min(module.count('.') + (start.stem == '__init__'), len(start.parents) - 1)
    ]
    files, required = [start], set()
    for each in files:
        for folder, parts in _unconditional_imports(each, root):
            if folder == root and parts:
                required.add(parts[0])
            places = (folder.joinpath(*parts[: depth + 1]) for depth in range(len(parts)))
            found = (it for at in places for it in (at / '__init__.py', at.with_suffix('.py')))
            files += [it for it in found if it not in files and it.is_file()]
    return files, frozenset(required)


def _unconditional_imports(file: Path, root: Path) -> Iterator[tuple[Path, list[str]]]:
    for statement in syntax_of(str(file)).body:
        if isinstance(statement, ast.Import):
            yield from ((root, alias.name.split('.')) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            folder = file.parents[statement.level - 1] if statement.level else root
            parts = statement.module.split('.') if statement.module else []
            yield from ((folder, [*parts, alias.name]) for alias in statement.names)
