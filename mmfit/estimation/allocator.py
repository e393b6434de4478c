"""A model of PyTorch's CUDA caching allocator, for one stream."""

from __future__ import annotations

from bisect import bisect_left, insort

from mmfit.core.units import MIB

SMALL_REQUEST = MIB
_ALIGNMENT = 512
_SMALL_SEGMENT = 2 * MIB
_SHARED_SEGMENT = 20 * MIB
_OWN_SEGMENT_FROM = 10 * MIB


class Block:
    __slots__ = ('address', 'size', 'small', 'free', 'before', 'after')

    def __init__(self, address: int, size: int, small: bool) -> None:
        self.address, self.size, self.small = address, size, small
        self.free = False
        self.before: Block | None = None  # neighbours in the same segment
        self.after: Block | None = None


class Allocator:
    def __init__(self, capacity: float = float('inf')) -> None:
        self.capacity = capacity
        self.allocated = 0
        self.reserved = 0
        self.peak_reserved = 0
        self.segments_made = 0
        self._next_address = 0
        self._pools: dict[bool, list[tuple[int, int, Block]]] = {True: [], False: []}

    def allocate(self, request: int) -> Block | None:
        """None when the card is full, even after giving back the unused segments."""
        size = _round_up(request, _ALIGNMENT)
        small = size <= SMALL_REQUEST
        pool = self._pools[small]
        best = bisect_left(pool, (size,))
        block = pool.pop(best)[2] if best < len(pool) else self._new_segment(size, small)
        if block is None:
            return None
        remainder = block.size - size
        if remainder >= _ALIGNMENT if small else remainder > SMALL_REQUEST:
            rest = Block(block.address + size, remainder, small)
            rest.before, rest.after = block, block.after
            if block.after is not None:
                block.after.before = rest
            block.after, block.size = rest, size
            self._cache(rest)
        block.free = False
        self.allocated += block.size
        return block

    def free(self, block: Block) -> None:
        self.allocated -= block.size
        before, after = block.before, block.after
        if before is not None and before.free:
            self._uncache(before)
            block.address, block.before = before.address, before.before
            block.size += before.size
            if block.before is not None:
                block.before.after = block
        if after is not None and after.free:
            self._uncache(after)
            block.after = after.after
            block.size += after.size
            if block.after is not None:
                block.after.before = block
        self._cache(block)

    def _cache(self, block: Block) -> None:
        block.free = True
        insort(self._pools[block.small], (block.size, block.address, block))

    def _uncache(self, block: Block) -> None:
        pool = self._pools[block.small]
        del pool[bisect_left(pool, (block.size, block.address))]

    def _new_segment(self, size: int, small: bool) -> Block | None:
        if small:
            size = _SMALL_SEGMENT
        else:
            size = _SHARED_SEGMENT if size < _OWN_SEGMENT_FROM else _round_up(size, 2 * MIB)
        if self.reserved + size > self.capacity:
            self._release_unused_segments()
            if self.reserved + size > self.capacity:
                return None
        self.reserved += size
        self.segments_made += 1
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        self._next_address += size
        return Block(self._next_address - size, size, small)

    def _release_unused_segments(self) -> None:
        for pool in self._pools.values():
            kept = [entry for entry in pool if entry[2].before or entry[2].after]
            self.reserved -= sum(entry[0] for entry in pool) - sum(entry[0] for entry in kept)
            pool[:] = kept


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
