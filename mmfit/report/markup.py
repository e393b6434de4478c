"""Build pages as element trees, so that no text is ever read as markup."""

from __future__ import annotations

from typing import Iterable, Sequence, Union
from xml.etree.ElementTree import Element

from mmfit.report.escaping import printable

Child = Union[Element, str, None]


def tag(name: str, css: str = '', *children: Child, **attributes: object) -> Element:
    """An element with the classes `css`. Children that are None are left out."""
    element = Element(name, {'class': css} if css else {})
    for key, value in attributes.items():
        text = f'{value:.1f}' if isinstance(value, float) else printable(str(value))
        element.set(key.replace('_', '-'), text)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or '') + printable(child)
        elif child:
            element.text = (element.text or '') + printable(child)
    return element


def section(title: str, *children: Child, css: str = '') -> Element:
    return tag('section', css, tag('h2', '', title), *children)


def table(columns: Sequence[tuple[str, str]], rows: Iterable[Sequence[Child]]) -> Element:
    """`columns` holds each column's title and class."""
    head = tag('tr', '', *(tag('th', css, title) for title, css in columns))
    body = (
        tag('tr', '', *(tag('td', css, cell) for (_, css), cell in zip(columns, row)))
        for row in rows
    )
    return tag('table', '', tag('thead', '', head), tag('tbody', '', *body))


def bullets(title: str, items: Sequence[str], css: str = '') -> Element | None:
    if not items:
        return None
    return section(
        title, tag('ul', '', *(tag('li', '', item) for item in items)), css=f'wide {css}'
    )


def meter(share: float) -> Element:
    return tag('div', 'meter', tag('div', style=f'width:{min(1.0, share):.1%}'))
