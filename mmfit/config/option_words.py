"""Edits as the KEY=VALUE words of --cfg-options."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, Iterable, NamedTuple

from mmfit.core.tree import Edit, Tree, lookup


class OptionWords(NamedTuple):
    words: list[str]  # without spaces, since dist_train.sh splits its arguments again
    lost: list[str]  # the keys whose values the frameworks' parser has no syntax for


def option_words(edits: Iterable[Edit], tree: Tree) -> OptionWords:
    """What makes `edits` to `tree`."""
    result = OptionWords([], [])
    for edit in edits:
        parts = [edit]
        if isinstance(edit.value, dict) and lookup(tree, *edit.path, default=edit) is not edit:
            parts.insert(0, Edit((*edit.path, '_delete_'), True))
        try:
            result.words.extend([word for part in parts for word in _words(part)])
        except ValueError:
            result.lost.append(edit.key)
    return result


def _words(edit: Edit) -> list[str]:
    if isinstance(edit.value, dict) and edit.value:
        inner = (Edit((*edit.path, key), item) for key, item in edit.value.items())
        return [word for each in inner for word in _words(each)]
    if any(re.search(r'[\s.=]', str(key)) for key in edit.path):
        raise ValueError(edit.key)
    return [f'{edit.key}={_text(edit.value)}']


def _text(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        items = ','.join(map(_text, value))
        return f'[{items}]' if isinstance(value, list) else f'({items})'
    if value is None or isinstance(value, (int, float)):
        return repr(value)
    if isinstance(value, str) and _stays_text(value):
        return value
    raise ValueError(value)


def _stays_text(text: str) -> bool:
    with suppress(ValueError):
        float(text)
        return False
    is_constant = text == 'None' or text.lower() in ('true', 'false')
    return not is_constant and not re.search(r'[\s,]|^[\'"(\[]|[\'"]$', text)
