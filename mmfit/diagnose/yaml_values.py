"""A YAML or JSON text as values with their places, and edits that change nothing else.

It follows the parser's events, so no tag is run and an alias shares its anchor's value.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Iterator, Mapping, Tuple

from mmfit.core.config_file import MOST_NESTING, MOST_VALUES
from mmfit.core.errors import MMFitError
from mmfit.core.tree import KeyPath

Span = Tuple[int, int]
TOO_DEEP = f'nests more than {MOST_NESTING} levels deep'
_MERGE = '<<'


@dataclass(eq=False)
class Node:
    kind: str  # 'scalar', 'mapping' or 'list'; an alias has its anchor's
    line: int
    span: Span
    text: str = ''  # of a scalar
    is_plain: bool = True
    tag: str | None = None
    written: list[Node] = field(default_factory=list)  # its items, or keys and values in turn
    items: dict[Any, Node] = field(default_factory=dict)  # by key or index, with merges made
    alias: str = ''
    anchor: Node | None = None  # that the alias refers to
    size: int = 1
    height: int = 0


def beyond_limit(name: str, what: str) -> MMFitError:
    return MMFitError(f'{name} {what}.', 'Check that it is the training config, and not its data.')


@lru_cache(maxsize=1)
def parse(text: str, name: str) -> list[Node]:
    """Each document. One diagnosis asks up to three times, so never mutate them."""
    from ruamel.yaml import YAML, YAMLError

    try:
        return _documents(YAML(typ='safe', pure=True).parse(text), text, name)
    except YAMLError as error:
        mark = getattr(error, 'problem_mark', None)
        where = f' at line {mark.line + 1}' if mark else ''
        problem = getattr(error, 'problem', None) or str(error).partition('\n')[0]
        raise MMFitError(f'{name} does not parse{where}: {problem}.', 'Repair the file.') from None


def scalars(node: Node, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Node]]:
    if node.kind == 'scalar':
        yield path, node
    for key, item in node.items.items():
        yield from scalars(item, (*path, key))


def edits(
    documents: list[Node], places: Mapping[KeyPath, Span | None], value: int
) -> dict[Span, str]:
    """Sets the value there. Any alias that would carry it elsewhere is given its old value."""
    editor = _Editor()
    for document in documents:
        wanted = document
        for path, node in scalars(document):
            if places.get(path) == node.span:  # other documents may have the same path
                wanted = _with_value(wanted, path, str(value))
        editor.make(document, wanted)
    return editor.edits


def _documents(parsed: Iterator[Any], text: str, name: str) -> list[Node]:
    from ruamel.yaml import events

    root = Node('list', 0, (0, 0))
    opened: list[tuple[Node, str | None]] = [(root, None)]
    anchored: dict[str | None, Node] = {}
    values = 0
    for event in parsed:
        line, start, end = event.start_mark.line + 1, event.start_mark.index, event.end_mark.index
        if isinstance(event, events.CollectionStartEvent):
            kind = 'mapping' if isinstance(event, events.MappingStartEvent) else 'list'
            opened.append((Node(kind, line, (start, end), tag=event.tag), event.anchor))
            if len(opened) > MOST_NESTING + 1:
                raise beyond_limit(name, TOO_DEEP)
            continue
        if isinstance(event, events.CollectionEndEvent):
            node, anchor = opened.pop()
            anchored[anchor] = _closed(node)
        elif isinstance(event, events.AliasEvent):
            if event.anchor not in anchored:
                raise beyond_limit(name, f'has an alias *{event.anchor} to nothing, or to itself')
            target = anchored[event.anchor]
            node = replace(target, line=line, span=(start, end), alias=event.anchor, anchor=target)
        elif isinstance(event, events.ScalarEvent):
            start = max(start, text.rfind(event.value, start, end))  # past an anchor, tag or quote
            span = start, start + len(event.value)
            node = Node('scalar', line, span, event.value, not event.style, event.tag)
            anchored[event.anchor] = node
        else:
            continue
        values += node.size if node.alias else 1
        if values > MOST_VALUES:
            raise beyond_limit(name, f'has aliases that expand past {MOST_VALUES:,} values')
        if node.height > MOST_NESTING:
            raise beyond_limit(name, TOO_DEEP)
        opened[-1][0].written.append(node)
    return root.written


def _closed(node: Node) -> Node:
    node.size += sum(each.size for each in node.written)
    node.height = 1 + max((each.height for each in node.written), default=0)
    if node.kind == 'list':
        node.items = dict(enumerate(node.written))
        return node
    node.items = {key.text: value for key, value in _pairs(node) if key.text != _MERGE}
    for source in (
        it for key, value in _pairs(node) if key.text == _MERGE for it in _merged(value)
    ):
        node.items.update({key: it for key, it in source.items.items() if key not in node.items})
    return node


def _pairs(node: Node) -> Iterator[tuple[Node, Node]]:
    return zip(node.written[::2], node.written[1::2])


def _merged(value: Node) -> list[Node]:
    return value.written if value.kind == 'list' else [value]


def _with_value(node: Node, path: KeyPath, text: str) -> Node:
    if not path:
        return replace(node, text=text) if node.text.isdigit() else node
    if path[0] not in node.items:
        return node
    item = _with_value(node.items[path[0]], path[1:], text)
    return replace(node, items={**node.items, path[0]: item})


class _Editor:
    def __init__(self) -> None:
        self.edits: dict[Span, str] = {}
        self._made: dict[Node, Node] = {}  # what each written node holds after the edits

    def make(self, node: Node, wanted: Node) -> None:
        self._made[node] = wanted
        if node.anchor:
            self._make_alias(node, self._made[node.anchor], wanted)
        elif node.kind == 'scalar' and node.text != wanted.text:
            self.edits[node.span] = wanted.text
        elif node.kind == 'list':
            for index, item in enumerate(node.written):
                self.make(item, wanted.items[index])
        elif node.kind == 'mapping':
            for key, value in _pairs(node):
                self.make(key, key)
                if key.text == _MERGE:
                    self.make(value, self._supplying(value, node, wanted))
                else:
                    is_last = node.items[key.text] is value  # of those with this key
                    self.make(value, wanted.items[key.text] if is_last else value)

    def _make_alias(self, node: Node, gets: Node, wanted: Node) -> None:
        if _is_same(gets, wanted):
            return
        if node.kind == 'mapping':
            own = {k: it for k, it in wanted.items.items() if not _is_same(gets.items[k], it)}
            self.edits[node.span] = f'{{{_MERGE}: *{node.alias}, {_inline_pairs(own)}}}'
        else:
            self.edits[node.span] = _inline(wanted)

    def _supplying(self, source: Node, parent: Node, wanted: Node) -> Node:
        """What a merged value must hold. Keys that its parent overrides may hold anything."""
        if source.kind == 'list':
            items = {at: self._supplying(it, parent, wanted) for at, it in source.items.items()}
            return replace(source, items=items)
        gets = self._made.get(source.anchor or source, source)
        items = {
            key: wanted.items[key] if parent.items.get(key) is item else gets.items[key]
            for key, item in source.items.items()
        }
        return replace(source, items=items)


def _is_same(one: Node, other: Node) -> bool:
    """For two versions of one value, which differ at most in their scalars."""
    return one is other or (
        one.text == other.text
        and all(_is_same(item, other.items[key]) for key, item in one.items.items())
    )


def _inline(node: Node) -> str:
    tag = f'!<{node.tag}> ' if node.tag else ''
    if node.kind == 'mapping':
        return f'{tag}{{{_inline_pairs(node.items)}}}'
    if node.kind == 'list':
        return f'{tag}[{", ".join(map(_inline, node.items.values()))}]'
    return tag + ((_word(node.text) or 'null') if node.is_plain else json.dumps(node.text))


def _inline_pairs(items: Mapping[Any, Node]) -> str:
    return ', '.join(f'{_word(key)}: {_inline(item)}' for key, item in items.items())


def _word(text: str) -> str:
    return text if re.fullmatch(r'[\w.+~/-]*', text, re.ASCII) else json.dumps(text)
