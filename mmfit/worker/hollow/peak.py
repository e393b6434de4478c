"""The high point of a ledger's events, without the allocator's rounding."""

from __future__ import annotations

from itertools import accumulate
from typing import Sequence


def peak_bytes(events: Sequence[int], sizes: Sequence[float]) -> float:
    changes = (sizes[event - 1] if event > 0 else -sizes[-event - 1] for event in events)
    return max(accumulate(changes), default=0)
