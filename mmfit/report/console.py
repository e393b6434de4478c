"""The one place that decides between styled and plain output."""

from __future__ import annotations

import os
import sys
from typing import TextIO

from rich.console import Console, RenderableType
from rich.text import Text


def make_console(stream: TextIO | None = None) -> Console:
    """A console that never reads markup in a string, and is plain in a pipe or under NO_COLOR."""
    stream = stream or sys.stdout
    styled = stream.isatty() and not os.environ.get('NO_COLOR')
    return Console(
        file=stream,
        force_terminal=styled,
        color_system='auto' if styled else None,
        width=None if stream.isatty() else 120,
        markup=False,
        emoji=False,
        highlight=False,
    )


def print_table(console: Console, table: RenderableType) -> None:
    """Print `table` without the spaces that pad its last column."""
    for segments in console.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or '') for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)
