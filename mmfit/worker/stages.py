"""Tell the front which stage of a question the worker has reached."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Callable, Iterator

_listeners: list[Callable[[str], None]] = []


def announce(stage: str) -> None:
    """`stage` completes "waiting for the worker to"."""
    for listener in _listeners:
        listener(stage)


@contextmanager
def announced_to(listener: Callable[[str], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
