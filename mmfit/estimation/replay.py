"""Play a schedule through the allocator model, and find its peak."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from mmfit.estimation.allocator import SMALL_REQUEST, Allocator, Block
from mmfit.estimation.schedule import Schedule

_TIMELINE_POINTS = 240


@dataclass(frozen=True)
class Peak:
    allocated: int
    live: dict[int, int]  # allocation -> the size of its block
    timeline: list[dict[str, int]]  # bytes by category, at the high point of each stretch


def find_peak(schedule: Schedule) -> Peak:
    """The steady iteration on a card with room to spare."""
    allocator = Allocator()
    blocks: dict[int, Block] = {}
    changes = []  # (allocation, bytes gained or lost)
    for event in schedule.events:
        if event > 0:
            block = allocator.allocate(schedule.sizes[event - 1])
            assert block is not None
            blocks[event] = block
            changes.append((event - 1, block.size))
        else:
            changes.append((-event - 1, -blocks[-event].size))
            allocator.free(blocks.pop(-event))

    # Small tensors are too many to show, so only the large ones move the timeline along.
    length = sum(abs(change) > SMALL_REQUEST for _, change in changes[schedule.steady_from :])
    stretches: dict[int, tuple[int, dict[str, int]]] = {}
    by_category: Counter[str] = Counter()
    total = peak = peak_at = progress = 0
    for position, (index, change) in enumerate(changes):
        total += change
        by_category[schedule.categories[index]] += change
        if position < schedule.steady_from - 1:
            continue
        progress += abs(change) > SMALL_REQUEST
        stretch = progress * _TIMELINE_POINTS // (length + 2)
        if stretch not in stretches or total > stretches[stretch][0]:
            stretches[stretch] = (total, dict(by_category))
        if total > peak:
            peak, peak_at = total, position
    live = {index: change for index, change in changes[: peak_at + 1]}
    return Peak(
        peak,
        {index: size for index, size in live.items() if size > 0},
        [categories for _, categories in stretches.values()],
    )
