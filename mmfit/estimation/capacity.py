"""The smallest card for a schedule: what the allocator's segments take, fragmentation included."""

from __future__ import annotations

from contextlib import suppress
from typing import Callable

from mmfit.estimation.allocator import SMALL_REQUEST, Allocator, Block
from mmfit.estimation.schedule import Schedule

_UNLIMITED = float('inf')
_CAPACITY_STEP = 1.02
_MOST_STEPS = 5  # a nearly full card never settles: it trades segments in every step


def smallest_capacity(schedule: Schedule) -> int:
    """The bytes of segments from which on the job never runs out."""
    large = _Pool(schedule, small=False)
    enough = _lowest(large.reserved_on)
    if schedule.strands_a_segment:
        # A cached segment is given back only when all of it is free. Whether a small tensor has
        # landed in the largest one just when that is needed is luck, so there is room for another.
        enough += large.largest_request
    if schedule.training is not None:
        with suppress(_NotTheLimit):
            training = _Pool(schedule.training, small=False)
            enough = max(enough, _lowest_between_epochs(large, training, enough))
    return enough + (_Pool(schedule, small=True).reserved_on(_UNLIMITED) or 0)


def _lowest(reserved_on: Callable[[float], int | None]) -> int:
    """A fuller card gives segments back sooner, and so can run what a larger one cannot.

    So the search walks down from what an empty card reserves and stops at the first failure.
    """
    enough = reserved_on(_UNLIMITED) or 0
    while enough and (less := reserved_on(enough / _CAPACITY_STEP)) is not None:
        enough = less
    return enough


class _NotTheLimit(Exception):
    """Validation ran on every card that is large enough for other reasons."""


def _lowest_between_epochs(validation: _Pool, training: _Pool, at_least: int) -> int:
    """What validation needs among the segments that training's lasting tensors lie in."""

    def reserved_on(capacity: float) -> int | None:
        allocator = Allocator(capacity)
        trainer = _Run(training, allocator)
        if capacity < at_least or not (trainer.start() and trainer.settle()):
            raise _NotTheLimit
        for first in (True, False):
            validator = _Run(validation, allocator)  # no start: the model is on the card
            if not validator.settle():
                return None
            validator.finish()
            if first:  # training's own figure answers for training, so here it never fails
                trainer.step(regardless=True)
                trainer.step(regardless=True)
        return allocator.peak_reserved

    return _lowest(reserved_on)


class _Pool:
    """A schedule's events in one of the allocator's two pools."""

    def __init__(self, schedule: Schedule, small: bool) -> None:
        self.sizes, self.optional = schedule.sizes, schedule.optional
        self.start, self.step = (
            [event for event in part if (self.sizes[abs(event) - 1] <= SMALL_REQUEST) == small]
            for part in (
                schedule.events[: schedule.steady_from],
                schedule.events[schedule.steady_from :],
            )
        )

    @property
    def largest_request(self) -> int:
        needed = {event - 1 for event in self.step if event > 0} - self.optional
        return max((self.sizes[index] for index in needed), default=0)

    def reserved_on(self, capacity: float) -> int | None:
        """The most that it reserves with a card to itself, or None if it runs out."""
        allocator = Allocator(capacity)
        run = _Run(self, allocator)
        return allocator.peak_reserved if run.start() and run.settle() else None


class _Run:
    """Plays a pool's events on an allocator. Each method says whether they fitted."""

    def __init__(self, pool: _Pool, allocator: Allocator) -> None:
        self._pool, self._allocator = pool, allocator
        self._blocks: dict[int, Block] = {}

    def start(self) -> bool:
        return self._play(self._pool.start)

    def step(self, regardless: bool = False) -> bool:
        return self._play(self._pool.step, regardless)

    def settle(self) -> bool:
        """Take steps until one needs no new segment."""
        for _ in range(_MOST_STEPS):
            before = self._allocator.segments_made
            if not self.step():
                return False
            if self._allocator.segments_made == before:
                break
        return True

    def finish(self) -> None:
        while self._blocks:
            self._allocator.free(self._blocks.popitem()[1])

    def _play(self, events: list[int], regardless: bool = False) -> bool:
        allocator, blocks, sizes = self._allocator, self._blocks, self._pool.sizes
        for event in events:
            if event < 0:
                if -event in blocks:
                    allocator.free(blocks.pop(-event))
            elif event not in blocks:  # else an earlier step made it, and it was kept
                block = allocator.allocate(sizes[event - 1])
                if block is not None:
                    blocks[event] = block
                elif not (regardless or event - 1 in self._pool.optional):
                    return False
        return True
