"""The time that rank 0 may spend on its check, while the other ranks wait."""

from __future__ import annotations

from contextlib import contextmanager
from time import monotonic
from typing import Iterator


class OutOfTime(BaseException):
    """Holds the work that was cut short.

    Not an `Exception`: the code that it passes through takes those for a fault of the model or the
    pipeline, and tries the next thing.
    """


class Deadline:
    """One allowance of time for all the checks of a run."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._paused_at = monotonic()
        self._end = self._paused_at + seconds

    @property
    def seconds_left(self) -> float:
        return self._end - monotonic()

    def check(self, work: str) -> None:
        """Serves as a progress callback."""
        if self.seconds_left <= 0:
            raise OutOfTime(work)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Only the time inside counts."""
        self._end += monotonic() - self._paused_at
        try:
            yield
        finally:
            self._paused_at = monotonic()

    @contextmanager
    def reserving(self, share: float) -> Iterator[None]:
        """Keep this share of what is left for the work that follows."""
        reserved = share * max(self.seconds_left, 0) if self.seconds < float('inf') else 0
        self._end -= reserved
        try:
            yield
        finally:
            self._end += reserved
