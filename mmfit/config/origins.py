"""Which values a config makes anew at each load, read from its text without running it."""

from __future__ import annotations

import ast
import re
import warnings
from contextlib import suppress
from typing import Dict, FrozenSet, Iterator

from mmfit.config.chain import ENVIRONMENT_VARIABLE
from mmfit.core.config_file import assigned_path, read_config_text
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig

# By the name of a key or variable, wherever it stands: CHANCE, or `$NAME` of the environment.
Origins = Dict[str, FrozenSet[str]]
CHANCE = 'the clock or a random number'

_BY_CHANCE = re.compile(
    r'time|time_ns|strftime|datetime|date|now|utcnow|today|random|rand\w*|urandom|uniform|choices?'
    r'|sample|uuid\d?|secrets|token_\w+|getpid|gethostname|getuser|getlogin|mkdtemp'
)
_PLACEHOLDER = re.compile(r'_environment_(\w+?)_variable_')


def origins(config: LoadedConfig) -> Origins:
    found: Origins = {}
    for path in reversed(config.files):
        with suppress(MMFitError, SyntaxError, ValueError, RecursionError):
            text = ENVIRONMENT_VARIABLE.sub(
                r'_environment_\1_variable_', read_config_text(str(path))[0]
            )
            if path.suffix == '.py':
                with warnings.catch_warnings():
                    warnings.simplefilter('ignore')
                    _follow(ast.parse(text), found)
            else:
                for key, value in re.findall(r'(\w+)[\'"]?\s*:([^:\n]*)(?=\n|,|$)', text):
                    _note(found, key, _variables_in(value))
    return found


def _follow(node: ast.AST, found: Origins) -> None:
    """In the order of running, so that a variable hands its origin on."""
    for child in ast.iter_child_nodes(node):
        _follow(child, found)
    for name, value in _bindings(node):
        _note(found, name, _origin(value, found))


def _note(found: Origins, name: str, origin: frozenset[str]) -> None:
    if origin:
        found[name] = found.get(name, frozenset()) | origin


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    if isinstance(node, ast.Assign):
        for target in node.targets:
            for each in target.elts if isinstance(target, ast.Tuple) else [target]:
                yield from ((str(key), node.value) for key in assigned_path(each, 0)[-1:])
    elif isinstance(node, (ast.AnnAssign, ast.AugAssign)) and node.value:
        yield from ((str(key), node.value) for key in assigned_path(node.target, 0)[-1:])
    elif isinstance(node, ast.Call) and _makes_dict(node):
        yield from ((each.arg, each.value) for each in node.keywords if each.arg)
    elif isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values)
        yield from ((str(k.value), value) for k, value in pairs if isinstance(k, ast.Constant))
    elif isinstance(node, ast.FunctionDef):
        yield node.name, node


def _makes_dict(node: ast.AST) -> bool:
    called = assigned_path(node.func, 0)[-1:] if isinstance(node, ast.Call) else ()
    return isinstance(node, ast.Dict) or bool({'dict', 'ConfigDict', 'update', 'merge'} & {*called})


def _origin(node: ast.AST, found: Origins) -> frozenset[str]:
    """A dict has none of its own: its keys have theirs."""
    if _makes_dict(node):
        return frozenset()
    origin: frozenset[str] = frozenset()
    if isinstance(node, ast.Name):
        origin = _variables_in(node.id) | found.get(node.id, frozenset())
    elif isinstance(node, ast.Attribute) and assigned_path(node, 0)[:1] == ('_base_',):
        origin = found.get(node.attr, frozenset())
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        origin = _variables_in(node.value)
    elif isinstance(node, (ast.Call, ast.Subscript)):
        called = node.func if isinstance(node, ast.Call) else node.value
        names = [str(name) for name in assigned_path(called, 0)]
        if {'environ', 'getenv'}.intersection(names):
            texts = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
            origin = frozenset({'$' + str(next(texts, ''))})
        elif isinstance(node, ast.Call) and any(map(_BY_CHANCE.fullmatch, names)):
            origin = frozenset({CHANCE})
    return origin.union(*(_origin(child, found) for child in ast.iter_child_nodes(node)))


def _variables_in(text: str) -> frozenset[str]:
    return frozenset(f'${name}' for name in _PLACEHOLDER.findall(text))
