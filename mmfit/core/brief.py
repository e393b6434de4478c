"""A short `repr` and a notebook view for results, which hold far more than anyone reads."""

from __future__ import annotations

from html import escape
from pathlib import PurePath
from typing import Any, ClassVar, Iterator

_LONGEST_TEXT = 60
_MOST_ITEMS = 20
_COLLECTIONS = (tuple, list, set, frozenset, dict)
_CELL = '<td style="text-align:left">'
_LABEL = '<th style="text-align:left;vertical-align:top;white-space:nowrap">'


class Brief:
    """For a dataclass with `repr=False`. Both views label a value with the way to reach it."""

    _in_repr: ClassVar[str] = ''  # attributes, which may be dotted; empty ones are left out
    _in_notebook: ClassVar[str] = ''  # those that the notebook adds

    def __repr__(self) -> str:
        return f'{type(self).__name__}({self._pairs()})'

    def _repr_html_(self) -> str:
        return for_notebook(f'<b>{type(self).__name__}</b>{_html(self)}')

    def _in_a_line(self) -> str:
        """As a part of another result's view."""
        return self._pairs()

    def _pairs(self) -> str:
        return ', '.join(f'{name}={_short(value)}' for name, value in self._values(self._in_repr))

    def _values(self, names: str) -> Iterator[tuple[str, Any]]:
        for name in names.split():
            value: Any = self
            for step in name.split('.'):
                value = None if value is None else getattr(value, step)
            if value is not None and (value or not isinstance(value, (str, *_COLLECTIONS))):
                yield name, value


def for_notebook(html: str) -> str:
    # Jupyter would typeset what stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def _short(value: Any) -> str:
    if isinstance(value, (str, PurePath)):
        text, half = str(value), _LONGEST_TEXT // 2
        return repr(text if len(text) <= _LONGEST_TEXT else f'{text[:half]}...{text[-half:]}')
    if isinstance(value, _COLLECTIONS) and not _is_shape(value):
        return f'<{len(value)} item{"s" * (len(value) != 1)}>'
    return f'{float(f"{value:.3g}"):g}' if isinstance(value, float) else repr(value)


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, int) for item in value)


def _html(value: Any) -> str:
    if isinstance(value, Brief):
        value = dict(value._values(f'{value._in_repr} {value._in_notebook}'))
    if isinstance(value, dict):
        rows = (
            f'<tr>{_LABEL}{escape(str(name))}</th>{_CELL}{_cell(item)}</td></tr>'
            for name, item in value.items()
        )
        return f'<table>{"".join(rows)}</table>'
    items = sorted(value) if isinstance(value, (set, frozenset)) else value
    lines = [_cell(item) for item in items[:_MOST_ITEMS]]
    lines += [f'and {len(items) - _MOST_ITEMS} more'] * (len(items) > _MOST_ITEMS)
    return f'<ul style="margin:0">{"".join(f"<li>{line}</li>" for line in lines)}</ul>'


def _cell(value: Any) -> str:
    if isinstance(value, _COLLECTIONS) and not _is_shape(value):
        return _html(value)
    if isinstance(value, Brief):
        return escape(value._in_a_line())
    return escape(str(value) if isinstance(value, (str, PurePath)) else _short(value))
