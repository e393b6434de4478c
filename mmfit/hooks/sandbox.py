"""Put back whatever a trial changes: models, optimizers and random generators."""

from __future__ import annotations

import functools
import logging
import random
import types
from collections import deque
from contextlib import contextmanager
from typing import Any, Callable, Iterator

import numpy as np
import torch
from torch import nn

from mmfit.hooks.faults import StateLostError

# Modules nest freely. Other objects (assigners, optimizers, scalers) are followed only this far,
# so that a stray reference does not pull in the whole process.
_OBJECT_DEPTH = 4
_NOT_STATE = (type, types.ModuleType, types.FunctionType, types.MethodType, logging.Logger)
_CACHED_FUNCTION = type(functools.lru_cache(None)(id))


@contextmanager
def kept_rng() -> Iterator[None]:
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    # Of every card: the model need not be on the current one, and `torch.manual_seed` seeds all.
    # These states live on the host, so once CUDA is initialised, reading them makes no context.
    cards = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    states = [generator.get_state() for generator in cards]
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)
        for generator, state in zip(cards, states):
            generator.set_state(state)


@contextmanager
def sandbox(*roots: Any) -> Iterator[None]:
    """Undo whatever happens to `roots` inside. The copies are kept on the host, not the GPU."""
    snapshot = _Snapshot(roots)
    with kept_rng():
        try:
            snapshot.stand_in_for_parameters()
            yield
        finally:
            try:
                snapshot.restore()
            except Exception as error:
                raise StateLostError(
                    f'mmfit could not put the model back after its trial steps: {error}',
                    'Give MMFitHook `memory=` or `gpu=`, which checks without running the model.',
                ) from error


class _Snapshot:
    def __init__(self, roots: tuple[Any, ...]) -> None:
        self._containers: list[tuple[Any, list[Any]]] = []
        self._parameters: list[nn.Parameter] = []
        self._undo: list[Callable[[], Any]] = []
        seen: dict[int, Any] = {}
        pending = [(root, 0) for root in roots]
        for value, depth in pending:  # breadth first, so each object is met at its least depth
            if id(value) not in seen:
                seen[id(value)] = value
                pending.extend(self._record(value, depth))

    def stand_in_for_parameters(self) -> None:
        """Swap in parameters that share memory with the real ones but not DDP's hooks."""
        twins = {id(real): nn.Parameter(real.data, real.requires_grad) for real in self._parameters}
        for real in self._parameters:
            twins[id(real)].__dict__.update(real.__dict__)
            twins[id(real)].grad = real.grad
        for container, items in self._containers:
            _refill(container, [twins.get(id(item), item) for item in items])

    def restore(self) -> None:
        for container, items in self._containers:
            _refill(container, items)
        for undo in self._undo:
            undo()

    def _record(self, value: Any, depth: int) -> list[tuple[Any, int]]:
        """Note how to put `value` back, and return what it holds."""
        if isinstance(value, torch.Tensor):
            self._undo.append(_tensor_undo(value))
            if type(value) is nn.Parameter:
                self._parameters.append(value)
            return [(value.grad, depth)] if value.is_leaf else []
        if isinstance(value, (dict, list, set, deque)):
            self._containers.append((value, _items(value)))
            return [(item, depth) for item in _items(value)]
        if isinstance(value, tuple):
            return [(item, depth) for item in value]
        undo = _contents_undo(value)
        if undo is not None:
            self._undo.append(undo)
        elif isinstance(value, nn.Module):
            return [(vars(value), depth), *((each, depth) for each in _class_state(type(value)))]
        elif depth < _OBJECT_DEPTH and not isinstance(value, _NOT_STATE):
            return [(getattr(value, '__dict__', None), depth + 1)]
        return []


def _class_state(kind: type) -> list[Any]:
    """The caches that a module's classes keep for all their instances."""
    own = (each for each in kind.__mro__ if each.__module__.partition('.')[0] != 'torch')
    members = (pair for each in own for pair in vars(each).items())
    return [
        getattr(member, '__func__', member)  # of a static method
        for name, member in members
        if not name.startswith('__')
        and (isinstance(member, (dict, list, set, deque, staticmethod)) or _is_cached(member))
    ]


def _is_cached(function: Any) -> bool:
    return isinstance(function, _CACHED_FUNCTION)


def _items(container: Any) -> list[Any]:
    """The contents in order; a dict's keys and values alternate."""
    if isinstance(container, dict):
        plain = container.items() if hasattr(container, 'move_to_end') else dict.items(container)
        return [part for pair in plain for part in pair]
    return list(container)


def _refill(container: Any, items: list[Any]) -> None:
    now = _items(container)
    if len(now) == len(items) and all(one is other for one, other in zip(now, items)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, item in zip(items[::2], items[1::2]):
            container[key] = item
    elif isinstance(container, (list, deque)):
        container.extend(items)
    else:
        container.update(items)


def _tensor_undo(tensor: torch.Tensor) -> Callable[[], None]:
    memory = tensor.data
    gradient = tensor.grad if tensor.is_leaf else None
    values = memory.to('cpu', copy=True) if memory.layout == torch.strided else None

    def undo() -> None:
        # Only a changed tensor is written: an expanded one would refuse.
        if values is not None and not _same(memory.cpu(), values):
            memory.copy_(values)
        if tensor.is_leaf:
            tensor.data = memory
            tensor.grad = gradient

    return undo


def _same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(one, other) or bool(((one == other) | (one.isnan() & other.isnan())).all())


def _contents_undo(value: Any) -> Callable[[], Any] | None:
    """For arrays, generators and cached functions, whose state no `__dict__` shows."""
    saved: Any
    if _is_cached(value):
        return None if value.cache_info().currsize else value.cache_clear
    if isinstance(value, np.ndarray) and value.flags.writeable:
        saved = value.copy()
        return lambda: np.copyto(value, saved)
    if isinstance(value, (torch.Generator, np.random.RandomState)):
        saved = value.get_state()
        return lambda: value.set_state(saved)
    if isinstance(value, np.random.Generator):
        saved = value.bit_generator.state
        return lambda: setattr(value.bit_generator, 'state', saved)
    if type(value) is random.Random:
        saved = value.getstate()
        return lambda: value.setstate(saved)
    return None
