"""Finds every batch-size setting in a config's text, with its place, executing nothing."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Callable, Iterable, Iterator, Sequence

from mmfit.core.config_file import MOST_NESTING, assigned_path
from mmfit.core.errors import MMFitError
from mmfit.core.tree import KeyPath, Tree, walk
from mmfit.diagnose import yaml_values
from mmfit.diagnose.yaml_values import TOO_DEEP, Span, beyond_limit

_BATCH_KEY = re.compile(
    r'batch_?size|(^|_)(bs|bsz|batch)$|(samples|imgs|images|videos)_per_(gpu|device)|max_sentences'
)
_INTERPOLATION = re.compile(r'(?<!\\)\$\{ *(\.*)(\w[\w.\[\]-]*) *\}')
_NUMBER = re.compile(r'\d{1,9}')


@dataclass(frozen=True)
class Setting:
    path: KeyPath
    value: int
    line: int | None = None  # None where it is inherited
    span: tuple[int, int] | None = None  # of the value in the text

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


def interpolating(text: str, name: str, settings: Sequence[Setting]) -> list[str]:
    """The YAML keys that read one of these, or its block, through OmegaConf's `${...}`."""
    paths = [tuple(map(str, each.path)) for each in settings]
    holders = {path[: depth + 1] for path in paths for depth in range(len(path))}
    keys = (
        '.'.join(map(str, path))
        for document in yaml_values.parse(text, name)
        for path, node in yaml_values.scalars(document)
        for dots, key in _INTERPOLATION.findall(node.text)
        if _resolved(path, dots, key) in holders
    )
    return list(dict.fromkeys(keys))


def _resolved(place: KeyPath, dots: str, key: str) -> tuple[str, ...]:
    """Each leading dot goes one level up. With none, the key starts at the top."""
    parent = place[: -len(dots)] if dots else ()
    return (*map(str, parent), *re.findall(r'[\w-]+', key))


def in_python(text: str, name: str) -> list[Setting]:
    span_of = _span_finder(text)
    variables: dict[str, int] = {}
    found = []
    for path, node in _python_values(_parse_python(text, name), (), name, 0):
        value = variables.get(node.id) if isinstance(node, ast.Name) else node.value
        if type(value) is not int:
            continue
        if len(path) == 1:
            variables[str(path[0])] = value
        if is_batch_key(path):
            found.append(Setting(path, value, node.lineno, span_of(node)))
    return found


def python_pins(text: str, name: str, lowered: Sequence[Setting]) -> dict[Span, str]:
    """The old number for each use of a lowered variable. Refuses where that would not be enough."""
    module, span_of = _parse_python(text, name), _span_finder(text)
    nodes = list(ast.walk(module))
    pins = {}
    for setting in lowered:
        line = _line_that_shares(module, setting, name)
        for node in nodes:
            if not isinstance(node, (ast.Assign, ast.AnnAssign)) or node.value is None:
                continue
            start, end = span_of(node.value)
            if setting.span is None or not start <= setting.span[0] < end:
                continue
            target, *others = node.targets if isinstance(node, ast.Assign) else [node.target]
            if others:
                line = node.lineno
            elif isinstance(target, ast.Name) and (start, end) == setting.span:
                uses = _uses(nodes, target.id)
                pins.update({span_of(use): str(setting.value) for use in uses})
                if uses and not _can_pin(nodes, target.id):
                    line = line or uses[0].lineno
        if line:
            raise MMFitError(
                f'Line {line} of {name} shares {setting.key} with something else, which would '
                'change with it.',
                'Lower it by hand.',
            )
    return pins


def _uses(nodes: Iterable[ast.AST], variable: str) -> list[ast.Name]:
    names = (node for node in nodes if isinstance(node, ast.Name) and node.id == variable)
    return [node for node in names if isinstance(node.ctx, ast.Load)]


def _can_pin(nodes: Sequence[ast.AST], variable: str) -> bool:
    """True if the name has one meaning, and a number can be written wherever it is used."""
    named = sum(getattr(node, 'id', None) == variable for node in nodes)
    if named > len(_uses(nodes, variable)) + 1:
        return False
    return not any(
        (isinstance(node, ast.arg) and node.arg == variable)
        or (isinstance(node, ast.Attribute) and _uses([node.value], variable))
        # Before Python 3.12, places inside an f-string are unreliable.
        or (isinstance(node, ast.JoinedStr) and _uses(ast.walk(node), variable))
        for node in nodes
    )


def _line_that_shares(module: ast.Module, setting: Setting, name: str) -> int | None:
    """Where a nested setting is read by its path, or what holds it is given another name."""
    path = tuple(map(str, setting.path))
    if len(path) == 1:
        return None
    for node in ast.walk(module):
        if (
            isinstance(node, (ast.Attribute, ast.Subscript))
            and isinstance(node.ctx, ast.Load)
            and tuple(map(str, assigned_path(node, '?'))) == path
        ):
            return node.lineno
    values = (node for _, node in _python_values(module, (), name, 0))
    return next((use.lineno for use in _uses(values, path[0])), None)


def _span_finder(text: str) -> Callable[[Any], Span]:
    lines = re.findall(r'[^\r\n]*(?:\r\n|\r|\n|$)', text)
    starts = [0, *accumulate(map(len, lines))]

    def place(line: int, column: int) -> int:
        # ast counts columns in UTF-8 bytes.
        return starts[line - 1] + len(lines[line - 1].encode()[:column].decode(errors='ignore'))

    return lambda node: (
        place(node.lineno, node.col_offset),
        place(node.end_lineno, node.end_col_offset),
    )


def _parse_python(text: str, name: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError) as error:
        raise MMFitError(f'{name} does not parse: {error}.', 'Repair the file.') from None
    except (RecursionError, MemoryError):
        raise beyond_limit(name, TOO_DEEP) from None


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
