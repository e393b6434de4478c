"""Trace a head's work on one image once, and repeat its allocations for the images like it.

A batch holds copies of at most a few samples. Heads assign targets and pick proposals image by
image, in `assign` and in methods whose names end in `_single`.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmfit.core.kernel_work import KernelWork
from mmfit.runtime.patching import patched
from mmfit.worker.hollow.mode import META, HollowMode
from mmfit.worker.hollow.values import Value, View
from mmfit.worker.hollow.work import Work

_PLAIN = (type(None), bool, int, float, str, np.generic, torch.dtype, torch.device, torch.Size)
_TRIES = 2  # at recording a call; the first may fill a cache


@contextmanager
def calls_repeated(mode: HollowMode, work: Work, owners: Iterable[object]) -> Iterator[None]:
    with ExitStack() as undo:
        for owner in owners:
            kind: type = type(owner)
            methods = {name: getattr(owner, name) for name in _per_image_methods(kind)}
            if methods:
                stand_ins = {name: _repeating(it, mode, work) for name, it in methods.items()}
                undo.enter_context(patched(owner, stand_ins))
        yield


@functools.lru_cache(maxsize=None)
def _per_image_methods(kind: type) -> list[str]:
    names = (name for name in dir(kind) if name == 'assign' or name.endswith('_single'))
    return [name for name in names if callable(getattr(kind, name))]


def _repeating(method: Callable[..., Any], mode: HollowMode, work: Work) -> Callable[..., Any]:
    attempts: dict[Any, list[_Recording | None]] = {}

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        inputs: list[Any] = []
        form = _flatten((args, kwargs), inputs)
        earlier = attempts.setdefault((form, torch.is_grad_enabled()), [])
        if earlier and earlier[-1]:
            return earlier[-1].repeat(mode, inputs)
        if len(earlier) >= _TRIES:
            return method(*args, **kwargs)
        mode.ledger.settle()
        start = _Start(len(mode.ledger.events), len(mode.ledger.sizes), mode.ledger.writes)
        before = mode.kernels.total
        result = method(*args, **kwargs)
        if not work.is_heavy:
            return result
        unchanged = _flatten((args, kwargs), []) == form
        kernels = mode.kernels.total.minus(before)
        earlier.append(_record(mode, start, inputs, result, kernels) if unchanged else None)
        return result

    return call


class _Start(NamedTuple):
    """The ledger's counts before a call."""

    events: int
    allocations: int
    writes: int


class _Made(NamedTuple):
    """A device tensor that the call returned."""

    allocation: int
    view: View


class _Given(NamedTuple):
    """An argument that the call returned."""

    position: int


@dataclass(frozen=True)
class _Recording:
    events: list[int]
    form: Any  # of the result
    leaves: list[Any]  # `_Made`, `_Given`, or an array on the host
    kernels: KernelWork

    def repeat(self, mode: HollowMode, inputs: list[Any]) -> Any:
        ledger, before = mode.ledger, mode.kernels.total
        kept = {leaf.allocation: leaf.view for leaf in self.leaves if isinstance(leaf, _Made)}
        storages: dict[int, Tensor] = {}
        passing: dict[int, int] = {}
        ledger.settle()
        for event in self.events:
            index = abs(event) - 1
            if event < 0:
                ledger.free(passing.pop(index))
            elif index in kept:
                storages[index] = _storage_like(mode, kept[index], index)
            else:
                passing[index] = ledger.allocate_like(index)

        def leaf_of(leaf: Any) -> Any:
            if isinstance(leaf, _Made):
                view = leaf.view
                storage = storages[leaf.allocation]
                return storage.as_strided(view.shape, view.stride, view.offset).detach()
            return inputs[leaf.position] if isinstance(leaf, _Given) else leaf

        result = _unflatten(self.form, iter([leaf_of(leaf) for leaf in self.leaves]))
        mode.kernels.repeat(self.kernels.minus(mode.kernels.total.minus(before)))
        return result


def _storage_like(mode: HollowMode, view: View, allocation: int) -> Tensor:
    storage = torch.empty(view.capacity, dtype=view.dtype, device=META)
    entry = mode.ledger.record(storage, 'empty')
    entry.value = view.value
    mode.ledger.describe_like(entry.index, allocation)
    return storage


def _record(
    mode: HollowMode, start: _Start, inputs: list[Any], result: Any, kernels: KernelWork
) -> _Recording | None:
    """None unless the call's only effects are its temporaries and a result with no gradient."""
    ledger = mode.ledger
    if any(it.index < start.allocations and it.written_at > start.writes for it in ledger.live()):
        return None
    outputs: list[Any] = []
    form = _flatten(result, outputs)
    given = {id(item): position for position, item in enumerate(inputs)}
    leaves: list[Any] = []
    for output in outputs:
        if id(output) in given:
            leaves.append(_Given(given[id(output)]))
        elif isinstance(output, Tensor) and output.is_meta:
            entry = ledger.find(output)
            if entry is None or output.requires_grad:
                return None
            leaves.append(_Made(entry.index, View(_shared(entry.value), output)))
        elif isinstance(output, (Tensor, np.ndarray)):
            leaves.append(output)
        else:
            return None
    events = ledger.events[start.events :]
    born = {event - 1 for event in events if event > 0}
    freed = {-event - 1 for event in events if event < 0}
    kept = {(it.allocation, it.view.dtype) for it in leaves if isinstance(it, _Made)}
    if not freed <= born or sorted(born - freed) != sorted(index for index, _ in kept):
        return None
    return _Recording(ledger.without_tiny_temporaries(start.events), form, leaves, kernels)


def _shared(value: Value) -> Value:
    value.readers += 1  # for good, so that a write to one copy leaves the others alone
    return value


def _flatten(item: Any, leaves: list[Any], within: tuple[int, ...] = ()) -> Any:
    """A hashable form of `item`. Its arrays, and what cannot be taken apart, go to `leaves`."""
    kind = type(item)
    if isinstance(item, _PLAIN):
        return 'plain', kind, item
    if id(item) in within:  # a cycle
        return _opaque(item, leaves)
    within = (*within, id(item))
    if kind in (list, tuple, set):
        return 'items', kind, tuple(_flatten(part, leaves, within) for part in item)
    if isinstance(item, dict) and not isinstance(item, defaultdict):
        return 'items', kind, tuple(_flatten(pair, leaves, within) for pair in item.items())
    if isinstance(item, (Tensor, np.ndarray)):
        leaves.append(item)
        place = (item.is_meta, item.requires_grad) if isinstance(item, Tensor) else ()
        return 'leaf', kind, (item.shape, item.dtype, *place)
    if hasattr(item, '__dict__') and not (callable(item) or isinstance(item, (list, tuple))):
        return 'object', kind, _flatten(vars(item), leaves, within)
    return _opaque(item, leaves)


def _opaque(item: Any, leaves: list[Any]) -> Any:
    """A module is the same in every call. Anything else is like nothing."""
    leaves.append(item)
    return 'leaf', type(item), id(item) if isinstance(item, nn.Module) else object()


def _unflatten(form: Any, leaves: Iterator[Any]) -> Any:
    tag, kind, contents = form
    if tag == 'items':
        return kind([_unflatten(part, leaves) for part in contents])
    if tag == 'object':
        made = kind.__new__(kind)
        vars(made).update(_unflatten(contents, leaves))
        return made
    return next(leaves) if tag == 'leaf' else contents
