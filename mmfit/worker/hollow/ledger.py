"""Records when each storage on the device is allocated and freed."""

from __future__ import annotations

import sys
import weakref
from dataclasses import dataclass
from typing import Any, Iterable

import torch

from mmfit.worker.hollow.values import Value

_NAMED_FROM_BYTES = 1 << 19  # finding who made a tensor is too slow to do for the small ones
_TINY_BYTES, _BRIEF_EVENTS = 512, 16

# From torch 2.2 a storage keeps one Python object for life, so a weak reference sees it die.
_probe = torch.empty(1)
_HAS_WEAK_STORAGES = _probe.untyped_storage() is _probe.untyped_storage()


@dataclass
class Entry:
    """One live storage."""

    index: int  # of its allocation
    value: Value
    watch: Any  # a weak reference to it
    dtype: torch.dtype
    written_at: int = 0  # the ledger's `writes` when an op last wrote into it


class Ledger:
    """Allocation `i` appears in `events` as `i + 1` when made and `-(i + 1)` when freed."""

    def __init__(self) -> None:
        self.events: list[int] = []
        self.sizes: list[int] = []
        self.categories: list[str] = []
        self.origins: dict[int, tuple[Any, ...]] = {}  # shape, dtype, op, module, function
        self.convolutions: dict[int, tuple[Any, ...]] = {}  # workspaces, sized later per card
        self.category = 'parameters'
        self.writes = 0
        self.module_names: dict[int, str] = {}
        self._live: dict[int, Entry] = {}
        self._overwritten: tuple[Entry, Entry] | None = None

    def find(self, tensor: torch.Tensor) -> Entry | None:
        return self._live.get(tensor.untyped_storage()._cdata)

    def live(self) -> list[Entry]:
        self.settle()
        return list(self._live.values())

    def record(self, tensor: torch.Tensor, op: str, value: Value | None = None) -> Entry:
        """Note the tensor's storage as allocated, or as written to if it is known already."""
        storage = tensor.untyped_storage()
        key = storage._cdata
        entry = self._live.get(key)
        if entry is None:
            if _HAS_WEAK_STORAGES:
                watch: Any = weakref.ref(storage, lambda _: self._release(key))
            else:
                watch = torch.multiprocessing.reductions.StorageWeakRef(storage)
            index = self._allocate_for(tensor, op)
            entry = self._live[key] = Entry(index, value or Value(), watch, tensor.dtype)
            return entry
        self.writes = entry.written_at = self.writes + 1
        if storage.nbytes() > self.sizes[entry.index]:  # resized in place
            outgrown, entry.index = entry.index, self._allocate_for(tensor, op)
            self.free(outgrown)
        return entry

    def allocate(self, size: int, category: str) -> int:
        """Memory that no Python tensor stands for."""
        self.settle()
        return self._append(size, category)

    def allocate_like(self, earlier: int) -> int:
        """Without `settle`, which is slow: for a run of allocations in which no tensor dies."""
        index = self._append(self.sizes[earlier], self.category)
        self.describe_like(index, earlier)
        return index

    def _append(self, size: int, category: str) -> int:
        self.sizes.append(size)
        self.categories.append(category)
        self.events.append(len(self.sizes))
        return len(self.sizes) - 1

    def free(self, index: int) -> None:
        self.events.append(-index - 1)

    def scratch(self, sizes: Iterable[int], op: str, convolutions: Iterable[Any] = ()) -> None:
        """Buffers that a kernel holds while it runs, and then one cuDNN workspace at a time."""
        held = [self._allocate_scratch(size, op) for size in sizes if size]
        for convolution in convolutions:
            index = self._allocate_scratch(0, op)
            self.convolutions[index] = convolution
            self.free(index)
        for index in held:
            self.free(index)

    def describe_like(self, index: int, earlier: int) -> None:
        self.categories[index] = self.categories[earlier]
        for table in (self.origins, self.convolutions):
            if earlier in table:
                table[index] = table[earlier]

    def label(self, tensor: torch.Tensor, category: str) -> None:
        entry = self.find(tensor)
        if entry is not None:
            self.categories[entry.index] = category

    def erase(self, tensor: torch.Tensor) -> None:
        """Treat the tensor as never allocated."""
        entry = self.find(tensor)
        if entry is not None:
            self.sizes[entry.index] = 0

    def overwrite(self, old: torch.Tensor, new: torch.Tensor) -> None:
        """`new` was just made. If `old` dies before anything else is, they were one allocation."""
        before, after = self.find(old), self.find(new)
        if before and after and self.sizes[before.index] == self.sizes[after.index]:
            self._overwritten = before, after

    def settle(self) -> None:
        """Record the storages freed since the last call, where no weak reference reports them."""
        if not _HAS_WEAK_STORAGES:
            expired = torch.UntypedStorage._expired
            for key in [key for key, entry in self._live.items() if expired(entry.watch.cdata)]:
                self._release(key)

    def close(self) -> None:
        """Stop recording: what is alive now outlives the step."""
        self.settle()
        self._live.clear()

    def without_tiny_temporaries(self, start: int) -> list[int]:
        """A loop over objects makes tiny, fleeting tensors by the thousand. They slow a replay."""
        events = self.events[start:]
        births: dict[int, int] = {}
        brief = set()
        for position, event in enumerate(events):
            if event > 0:
                births[event] = position
            elif -event in births and position - births[-event] <= _BRIEF_EVENTS:
                brief.add(-event)
        tiny = {tensor for tensor in brief if 0 < self.sizes[tensor - 1] <= _TINY_BYTES}
        return [event for event in events if abs(event) not in tiny]

    def _release(self, key: int) -> None:
        entry = self._live.pop(key, None)
        if entry is None:
            return
        old, new = self._overwritten or (None, entry)
        if entry is old and new.index == len(self.sizes) - 1:
            position = -1
            while abs(self.events[position]) != new.index + 1:
                position -= 1
            if self.events[position] > 0:  # it is still alive
                del self.events[position]
                new.index = entry.index
                return
        self.free(entry.index)

    def _allocate_for(self, tensor: torch.Tensor, op: str) -> int:
        size = tensor.untyped_storage().nbytes()
        index = self.allocate(size, self.category)
        if size >= _NAMED_FROM_BYTES:
            self.origins[index] = (list(tensor.shape), str(tensor.dtype)[6:], op, *self.caller())
        return index

    def _allocate_scratch(self, size: int, op: str) -> int:
        index = self.allocate(size, 'workspace')
        if size == 0 or size >= _NAMED_FROM_BYTES:
            self.origins[index] = ([], 'workspace', op, *self.caller())
        return index

    def caller(self) -> tuple[str, str]:
        """The innermost module on the stack and its method. Hooks would miss `loss`."""
        frame: Any = sys._getframe(2) if self.module_names else None
        while frame is not None:
            code = frame.f_code
            # Reading f_locals pins the frame's variables until it returns, so undo that.
            if code.co_argcount and code.co_varnames[0] == 'self' and code.co_name[0:2] != '__':
                variables = frame.f_locals
                owner = variables.get('self')
                if type(variables) is dict:
                    variables.clear()
                name = self.module_names.get(id(owner))
                if name is not None:
                    return name, f'{type(owner).__name__}.{code.co_name}'
            frame = frame.f_back
        return '', ''
