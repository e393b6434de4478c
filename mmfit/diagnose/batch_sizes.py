"""Finds every batch-size setting in a config's text, with its place, executing nothing."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any, Iterator

from mmfit.core.config_file import MOST_NESTING, MOST_VALUES, assigned_path
from mmfit.core.errors import MMFitError
from mmfit.core.tree import KeyPath, Tree, walk

_BATCH_KEY = re.compile(
    r'batch_?size|(^|_)(bs|bsz|batch)$|(samples|imgs|images|videos)_per_(gpu|device)|max_sentences'
)
_TOO_DEEP = f'nests more than {MOST_NESTING} levels deep'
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


def beyond_limit(name: str, what: str) -> MMFitError:
    return MMFitError(f'{name} {what}.', 'Check that it is the training config, and not its data.')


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


@dataclass
class _Collection:
    is_mapping: bool
    anchor: str | None
    first_value: int  # how many values came before it
    children: int = 0
    key: Any = None


def in_yaml(text: str, name: str) -> list[Setting]:
    """Also reads JSON. It follows the parser's events, so no alias is expanded and no tag run."""
    from ruamel.yaml import YAML, YAMLError

    try:
        return list(_yaml_settings(YAML(typ='safe', pure=True).parse(text), text, name))
    except YAMLError as error:
        mark = getattr(error, 'problem_mark', None)
        where = f' at line {mark.line + 1}' if mark else ''
        problem = getattr(error, 'problem', None) or str(error).partition('\n')[0]
        raise MMFitError(f'{name} does not parse{where}: {problem}.', 'Repair the file.') from None


def _yaml_settings(parsed: Iterator[Any], text: str, name: str) -> Iterator[Setting]:
    from ruamel.yaml import events

    open_collections: list[_Collection] = []
    anchored: dict[str | None, tuple[int, str]] = {}  # how many values, and a scalar's text
    values = 0
    for event in parsed:
        scalar = ''
        if isinstance(event, events.CollectionStartEvent):
            is_mapping = isinstance(event, events.MappingStartEvent)
            open_collections.append(_Collection(is_mapping, event.anchor, values))
            if len(open_collections) > MOST_NESTING:
                raise beyond_limit(name, _TOO_DEEP)
            continue
        if isinstance(event, events.CollectionEndEvent):
            closed = open_collections.pop()
            values += 1
            anchored[closed.anchor] = values - closed.first_value, ''
        elif isinstance(event, events.AliasEvent):
            if event.anchor not in anchored:
                raise beyond_limit(name, f'has an alias *{event.anchor} to nothing, or to itself')
            size, scalar = anchored[event.anchor]
            values += size
        elif isinstance(event, events.ScalarEvent):
            scalar = event.value
            values += 1
            anchored[event.anchor] = 1, scalar
        else:
            continue
        if values > MOST_VALUES:
            raise beyond_limit(name, f'has aliases that expand past {MOST_VALUES:,} values')
        if not open_collections:
            continue
        parent = open_collections[-1]
        if parent.is_mapping and parent.children % 2 == 0:
            parent.key = scalar
        elif _NUMBER.fullmatch(scalar):
            path = tuple(c.key if c.is_mapping else c.children for c in open_collections)
            start, end = event.start_mark.index, event.end_mark.index
            if isinstance(event, events.ScalarEvent):  # leave its anchor, tag and quotes
                start = max(start, text.rfind(scalar, start, end))
                end = start + len(scalar)
            if is_batch_key(path):
                yield Setting(path, int(scalar), event.start_mark.line + 1, (start, end))
        parent.children += 1


def in_python(text: str, name: str) -> list[Setting]:
    try:
        module = ast.parse(text)
    except (SyntaxError, ValueError) as error:
        raise MMFitError(f'{name} does not parse: {error}.', 'Repair the file.') from None
    except (RecursionError, MemoryError):
        raise beyond_limit(name, _TOO_DEEP) from None
    lines = re.findall(r'[^\r\n]*(?:\r\n|\r|\n|$)', text)
    variables: dict[str, int] = {}
    found = []
    for path, node in _python_values(module, (), name, 0):
        value = variables.get(node.id) if isinstance(node, ast.Name) else node.value
        if type(value) is not int:
            continue
        if len(path) == 1:
            variables[str(path[0])] = value
        if is_batch_key(path):
            # ast counts columns in UTF-8 bytes.
            line, before = lines[node.lineno - 1].encode(), sum(map(len, lines[: node.lineno - 1]))
            start, end = (len(line[:at].decode()) for at in (node.col_offset, node.end_col_offset))
            found.append(Setting(path, value, node.lineno, (before + start, before + end)))
    return found


def _python_values(
    node: Any, path: KeyPath, name: str, depth: int
) -> Iterator[tuple[KeyPath, Any]]:
    if depth > MOST_NESTING:
        raise beyond_limit(name, _TOO_DEEP)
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
