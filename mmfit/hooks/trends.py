"""Tell a leak, a rare large batch and a lopsided rank apart. Pure arithmetic on MiB."""

from __future__ import annotations

import statistics
from collections import deque
from dataclasses import dataclass
from typing import Sequence

_RISING_WINDOWS = 6
_SCALES = 6
_SPIKE_AFTER = 20  # iterations that show what is usual
_SPIKE_RATIO = 1.2
_IMBALANCE_RATIO = 1.25
_IMBALANCE_ROUNDS = 3
_NOTICEABLE_MIB = 256


@dataclass(frozen=True)
class Growth:
    mib: float
    readings: int


class Floor:
    """Finds a steady rise in the lowest reading of each window.

    A large batch lifts a peak but no window's minimum, and a cache that fills once lifts the
    minimum once. Windows of several lengths run side by side, to catch slow leaks and late ones.
    """

    def __init__(self, window: int, noticeable_mib: float, scales: int = _SCALES) -> None:
        self._window = window
        self._noticeable = noticeable_mib
        self._readings: list[float] = []
        self._lows: deque[float] = deque(maxlen=_RISING_WINDOWS)
        self._longer = Floor(4, noticeable_mib, scales - 1) if scales > 1 else None

    def add(self, mib: float) -> Growth | None:
        self._readings.append(mib)
        if len(self._readings) < self._window:
            return None
        low = min(self._readings)
        self._readings.clear()
        self._lows.append(low)
        slow = self._longer.add(low) if self._longer else None
        growth = self._rise() or slow
        return growth and Growth(growth.mib, growth.readings * self._window)

    def _rise(self) -> Growth | None:
        lows = list(self._lows)
        steps = [later - earlier for earlier, later in zip(lows, lows[1:])]
        total = sum(steps)
        if len(lows) < _RISING_WINDOWS or total < self._noticeable:
            return None
        return Growth(total, len(steps)) if min(steps) >= total / len(steps) / 3 else None


class Spikes:
    """Finds an iteration that takes far more, on top of its floor, than any before it."""

    def __init__(self) -> None:
        self.usual_mib = 0.0  # the most that an ordinary iteration took

    def add(self, iteration: int, taken_mib: float) -> bool:
        limit = max(self.usual_mib * _SPIKE_RATIO, self.usual_mib + _NOTICEABLE_MIB)
        if iteration > _SPIKE_AFTER and self.usual_mib and taken_mib > limit:
            return True
        self.usual_mib = max(self.usual_mib, taken_mib)
        return False


class Imbalance:
    """Finds a rank that stays far above the others, round after round."""

    def __init__(self) -> None:
        self._highest: deque[int | None] = deque(maxlen=_IMBALANCE_ROUNDS)

    def add(self, levels: Sequence[float]) -> tuple[int, float] | None:
        """That rank and the median of the others."""
        if len(levels) < 2:
            return None
        top = max(range(len(levels)), key=levels.__getitem__)
        others = statistics.median([*levels[:top], *levels[top + 1 :]])
        far = levels[top] > max(others * _IMBALANCE_RATIO, others + _NOTICEABLE_MIB)
        self._highest.append(top if far else None)
        return (top, others) if self._highest.count(top) == _IMBALANCE_ROUNDS else None
