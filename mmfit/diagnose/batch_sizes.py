"""Finds every batch-size setting in a config's text, with its place, executing nothing."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any, Iterator

from mmfit.core.config_file import MOST_NESTING, assigned_path
from mmfit.core.errors import MMFitError
from mmfit.core.tree import KeyPath, Tree, walk
from mmfit.diagnose import yaml_values
from mmfit.diagnose.yaml_values import TOO_DEEP, beyond_limit

_BATCH_KEY = re.compile(
    r'batch_?size|(^|_)(bs|bsz|batch)$|(samples|imgs|images|videos)_per_(gpu|device)|max_sentences'
)
_NUMBER = re.compile(r'\d{1,9}')


@dataclass(frozen=True)
class Setting:
    path: KeyPath
    value: int
    line: int | None = None  # None where it is inherited
    span: tuple[int, int] | None = None  # of the value in the text
    variable: str = ''  # that a Python config takes it from

    @property
    def key(self) -> str:
        return '.'.join(map(str, self.path))


def is_batch_key(path: KeyPath) -> bool:
    """True for `batch_size`, an item of `batch_size: [..]`, and `batch_size: {train: ..}`."""
    names = [part.lower().replace('-', '_') for part in path if isinstance(part, str)]
    grouped = len(names) > 1 and names[-2] in ('batch_size', 'batch_sizes')
    return grouped or bool(names and _BATCH_KEY.search(names[-1]))


def in_tree(tree: Tree) -> list[Setting]:
    return [
        Setting((*path, key), value)
        for path, node in walk(tree)
        for key, value in node.items()
        if type(value) is int and is_batch_key((*path, key))
    ]


def in_yaml(text: str, name: str) -> list[Setting]:
    """Also reads JSON. A value is listed wherever an alias or a merge puts it."""
    return [
        Setting(path, int(node.text), node.line, node.span)
        for document in yaml_values.parse(text, name)
        for path, node in yaml_values.scalars(document)
        if _NUMBER.fullmatch(node.text) and is_batch_key(path)
    ]


def in_python(text: str, name: str) -> list[Setting]:
    return [each for each in python_numbers(text, name) if is_batch_key(each.path)]


def python_numbers(text: str, name: str) -> list[Setting]:
    """The batch sizes, and any other value that is taken from a variable."""
    try:
        module = ast.parse(text)
    except (SyntaxError, ValueError) as error:
        raise MMFitError(f'{name} does not parse: {error}.', 'Repair the file.') from None
    except (RecursionError, MemoryError):
        raise beyond_limit(name, TOO_DEEP) from None
    lines = re.findall(r'[^\r\n]*(?:\r\n|\r|\n|$)', text)
    variables: dict[str, int] = {}
    found = []
    for path, node in _python_values(module, (), name, 0):
        value = variables.get(node.id) if isinstance(node, ast.Name) else node.value
        if type(value) is not int:
            continue
        if len(path) == 1:
            variables[str(path[0])] = value
        variable = getattr(node, 'id', '')
        if variable or is_batch_key(path):
            # ast counts columns in UTF-8 bytes.
            line, before = lines[node.lineno - 1].encode(), sum(map(len, lines[: node.lineno - 1]))
            start, end = (len(line[:at].decode()) for at in (node.col_offset, node.end_col_offset))
            found.append(
                Setting(path, value, node.lineno, (before + start, before + end), variable)
            )
    return found


def _python_values(
    node: Any, path: KeyPath, name: str, depth: int
) -> Iterator[tuple[KeyPath, Any]]:
    if depth > MOST_NESTING:
        raise beyond_limit(name, TOO_DEEP)
    children: list[tuple[KeyPath, Any]] = []
    if isinstance(node, (ast.Constant, ast.Name)):
        yield path, node
    elif isinstance(node, (ast.Assign, ast.AnnAssign)):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        children = [(tuple(map(str, assigned_path(target, '?'))) or ('?',), node.value)]
    elif isinstance(node, ast.Call):
        children = [((each.arg,) if each.arg else (), each.value) for each in node.keywords]
        children += [((), each) for each in node.args if isinstance(each, (ast.Dict, ast.Call))]
    elif isinstance(node, ast.Dict):
        children = [((getattr(k, 'value', '**'),), v) for k, v in zip(node.keys, node.values)]
    elif isinstance(node, (ast.List, ast.Tuple)):
        children = [((index,), item) for index, item in enumerate(node.elts)]
    elif isinstance(node, ast.Expr):
        children = [((), node.value)]
    elif isinstance(node, (ast.Module, ast.stmt)):
        scope = (node.name,) if isinstance(node, ast.ClassDef) else ()
        children = [(scope, child) for child in getattr(node, 'body', ())]
    for step, child in children:
        yield from _python_values(child, (*path, *step), name, depth + 1)


def in_lines(text: str) -> list[Setting]:
    """TOML, INI, gin and the like: `key = 8` under an optional `[section]`."""
    found = []
    section: KeyPath = ()
    pattern = r'^[ \t]*(?:\[+([\w. -]+)\]|([\w./-]+)[ \t]*[=:][ \t]*(\d{1,9})(?![\w.]))'
    for match in re.finditer(pattern, text, re.MULTILINE):
        if match[1]:
            section = (match[1],)
        elif is_batch_key((match[2],)):
            line = text.count('\n', 0, match.start()) + 1
            found.append(Setting((*section, match[2]), int(match[3]), line, match.span(3)))
    return found
