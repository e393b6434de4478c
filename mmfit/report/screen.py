"""Choose what of an answer goes on one screen, and count what is left for -v."""

from __future__ import annotations

import textwrap
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Iterable, Iterator, Sequence, TextIO

from rich.cells import cell_len

from mmfit.report.escaping import printable

ROWS, COLUMNS = 24, 80
_CLIP_MARK = ' [...]'
_IN_FULL = 1000  # added to a rank: no entry grows while another could still be shown at all


@dataclass(frozen=True)
class Entry:
    """One thing to say. The lower its `rank`, the sooner it gets room."""

    text: str
    rank: float = 0
    kind: str = 'line'  # what it is counted as when it is left out
    style: str = ''
    heading: str | None = None  # shared with its neighbours; '' is only a blank line
    lead: str = ''  # before the first row, with the others indented as far
    brief: str | None = None  # what to say where room is short; by default the text's start
    brief_rows: int = 3  # beyond which that is cut
    whole: bool = False  # to be copied, so it is never cut or broken

    def rows(self, width: int | None) -> list[str]:
        """Without a `width`, it is left for whatever shows it to wrap."""
        parts = self.text.split('\n')
        if width and not self.whole:
            room = max(20, width - len(self.lead))
            parts = [row for part in parts for row in _wrapped(part, room)]
        leads = [self.lead, *[' ' * len(self.lead)] * len(parts)]
        return [(lead + part).rstrip() for lead, part in zip(leads, parts)]


def headed(entries: Iterable[Entry]) -> Iterator[Entry]:
    """`entries` with their headings and blank lines between them."""
    last = None
    for entry in entries:
        if entry.heading is not None and entry.heading != last:
            yield Entry('')
            if entry.heading:
                yield Entry(entry.heading, style='bold')
        last = entry.heading
        yield entry


def shortened(
    body: Sequence[Entry], ending: Sequence[Entry], more: Sequence[str], stream: TextIO
) -> tuple[list[Entry], list[Entry]]:
    """What fits of `body` and `ending`. The body's last line counts the rest, and names `more`.

    The choice is made for 80 columns whatever the terminal has, so it is the same in a pipe.
    """
    entries = [_as_printed(entry, stream) for entry in (*body, *ending)]
    shown: dict[int, Entry] = {}

    def laid_out(chosen: dict[int, Entry]) -> tuple[list[Entry], list[Entry]]:
        left = Counter(it.kind for index, it in enumerate(entries) if index not in chosen)
        cut = sum(it.text != entries[index].text for index, it in chosen.items())
        first = [chosen[index] for index in sorted(chosen) if index < len(body)]
        last = [chosen[index] for index in sorted(chosen) if index >= len(body)]
        return [*first, _footer(left, {it.kind for it in chosen.values()}, cut, more)], last

    offers = [(it.rank, index, _briefly(it)) for index, it in enumerate(entries)]
    offers += [(it.rank + _IN_FULL, index, it) for index, it in enumerate(entries)]
    for _, index, form in sorted(offers, key=lambda offer: offer[:2]):
        first, last = laid_out({**shown, index: form})
        if sum(map(_height, headed([*first, *last]))) <= ROWS:
            shown[index] = form
    return laid_out(shown)


def counted(number: int, noun: str) -> str:
    return f'{number} {noun}{"s" * (number != 1)}'


def _footer(left: Counter[str], seen: set[str], cut: int, more: Sequence[str]) -> Entry:
    parts = [counted(count, 'more ' * (kind in seen) + kind) for kind, count in left.items()]
    parts += [f'{counted(cut, "shortened line")} in full'] * bool(cut)
    *others, last = (*parts, *more)
    words = f'{", ".join(others)} and {last}' if others else last
    return Entry(f'-v shows {words}.', style='yellow' if left else 'dim', heading='')


def _as_printed(entry: Entry, stream: TextIO) -> Entry:
    """Escapes take room too."""

    def spelled(text: str) -> str:
        return printable(text, stream).expandtabs()

    return replace(
        entry,
        text=spelled(entry.text),
        brief=entry.brief and spelled(entry.brief),
        heading=entry.heading and spelled(entry.heading),
    )


def _briefly(entry: Entry) -> Entry:
    brief = entry if entry.brief is None else replace(entry, text=entry.brief)
    if entry.whole or _height(brief) <= entry.brief_rows:
        return brief
    start = ' '.join(brief.text.split())[: entry.brief_rows * COLUMNS]
    while start and _height(replace(entry, text=start + _CLIP_MARK)) > entry.brief_rows:
        start = start.rpartition(' ')[0] or start[:-1]
    return replace(entry, text=start + _CLIP_MARK)


@lru_cache(maxsize=256)
def _height(entry: Entry) -> int:
    """Whether it is broken between words here, or anywhere by the terminal that a pipe ends in."""
    return max(sum(map(_folded, entry.rows(width))) for width in (COLUMNS, None))


def _folded(row: str) -> int:
    cells = cell_len(row)
    # A wide character that does not fit leaves the last column empty.
    width = COLUMNS - (cells > max(len(row), COLUMNS))
    return max(1, -(-cells // width))


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or ['']
