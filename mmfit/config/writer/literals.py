"""Values and comments as Python source that every config loader reads back unchanged.

The loaders substitute `{{ ... }}` anywhere in a file, comments included, before they parse it.
"""

from __future__ import annotations

import ast
import keyword
import math
import re
import textwrap
from typing import Any

from mmfit.core.tree import Opaque, Reference, Tree

WIDTH = 79
_INDENT = '    '


def comment(text: str, *, wrap: bool = True) -> list[str]:
    """Comment lines that stay comments, whatever `text` holds."""
    text = ''.join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    text = re.sub(r'\{(?=\{)', '{ ', text)
    text = re.sub(r'coding(?=[:=])', 'coding ', text)  # would declare the file's encoding
    text = text.replace('mmfit: {', 'mmfit:  {')  # would pass for the header
    if not wrap:
        return [f'# {text}']
    lines = textwrap.wrap(text, WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return [f'# {line}' for line in lines]


def is_name(key: Any) -> bool:
    # Python normalises other letters in names, which could change the key.
    return (
        isinstance(key, str) and key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
    )


class PythonSource:
    """Formats values, and collects the imports that they need."""

    def __init__(self, variables: Tree, *, inherits_imports: bool = False) -> None:
        self._variables = variables
        self._inherits_imports = inherits_imports
        self.imports: dict[str, str] = {}  # name -> statement
        self.pickled: list[str] = []

    def assignment(self, target: str, value: Any) -> str:
        return f'{target} = {self._block(value, len(target) + 3, 0)}'

    def inline(self, value: Any) -> str:
        if isinstance(value, (dict, list, tuple)):
            opening, items, closing = self._parts(value)
            return opening + ', '.join(label + self.inline(item) for label, item in items) + closing
        if isinstance(value, Reference):
            return self._reference(value)
        if isinstance(value, Opaque):
            return self._opaque(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        return re.sub(r'(?<=\{)\{', r'\\x7b', repr(value))

    def _block(self, value: Any, column: int, depth: int) -> str:
        line = self.inline(value)
        if column + len(line) + depth <= WIDTH or not isinstance(value, (dict, list, tuple)):
            return line
        opening, items, closing = self._parts(value)
        indent = _INDENT * (depth + 1)
        lines = [label + self._block(item, len(indent + label), depth + 1) for label, item in items]
        if not lines:
            return line
        if not any(label or isinstance(item, (dict, list, tuple)) for label, item in items):
            lines = _fill(lines, WIDTH - len(indent))
        body = ',\n'.join(indent + line for line in lines)
        if opening == 'dict(':
            return f'{opening}\n{body}{closing}'
        return f'{opening}\n{body},\n{_INDENT * depth}{closing[-1]}'

    def _parts(self, value: Any) -> tuple[str, list[tuple[str, Any]], str]:
        if isinstance(value, dict):
            if all(map(is_name, value)):
                return 'dict(', [(f'{key}=', item) for key, item in value.items()], ')'
            return '{', [(f'{self.inline(key)}: ', item) for key, item in value.items()], '}'
        items = [('', item) for item in value]
        if isinstance(value, list):
            return '[', items, ']'
        return '(', items, ',)' if len(items) == 1 else ')'

    def _reference(self, reference: Reference) -> str:
        first, dot, rest = reference.name.partition('.')
        imported = Reference(reference.module, first)
        wanted = first or reference.module.replace('.', '_')
        name = wanted
        while True:
            source = (
                f'from {reference.module} import {first}' if first else f'import {reference.module}'
            )
            statement = source if name == first else f'{source} as {name}'
            free = self._variables.get(name, imported) == imported
            if free and self.imports.get(name, statement) == statement:
                break
            name += '_'
        if not (self._inherits_imports and name in self._variables):
            self.imports[name] = statement
        return name + dot + rest

    def _opaque(self, value: Opaque) -> str:
        if is_literal(value):
            return re.sub(r'(?<=\{)\{', r'\\x7b', value.text)
        if value.text not in self.pickled:
            self.pickled.append(value.text)
        return f"__import__('pickle').loads(__import__('base64').b64decode({value.pickled!r}))"


def is_literal(value: Opaque) -> bool:
    """Whether its text builds it again, as that of a set or a range does."""
    if re.fullmatch(r'range\([-\d, ]+\)', value.text):
        return True
    try:
        return isinstance(ast.literal_eval(value.text), (set, bytes, complex))
    except (ValueError, SyntaxError, TypeError):
        return False


def _fill(items: list[str], width: int) -> list[str]:
    lines = [items[0]]
    for item in items[1:]:
        if len(lines[-1]) + len(item) + 3 <= width:
            lines[-1] += f', {item}'
        else:
            lines.append(item)
    return lines
