"""Leave a long loop early, once it is clear that further turns take no more memory.

Assigners fill a tensor that they made beforehand, one object at a time, and sliding windows do
the same. Each turn frees what it allocates, so a few turns reach the peak of ten thousand. A loop
that runs the backbone is left only if it reads windows of one image, or after more like turns than
one scale has flips.
"""

from __future__ import annotations

import dis
import sys
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, Iterable, Iterator, NamedTuple, Sized

import torch

from mmfit.core.kernel_work import KernelWork
from mmfit.worker.hollow.ledger import Entry
from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.values import Noise
from mmfit.worker.hollow.windows import BackbonePass, are_alike, are_windows
from mmfit.worker.hollow.work import HEAVY_FROM, Work

WATCHED_TURNS = 16
_FEWEST_TURNS, _LONG_FROM = 8, 100
_TRACED_WINDOWS = 2  # the second runs beside what the first left in the loop's variables
_MOST_WORK = 10_000  # for the rest of one loop
_MOST_WORK_IN_STEP = 3 * HEAVY_FROM
_ITERABLES = (range, zip, enumerate)
_COLLECTING = frozenset({'append', 'extend', 'insert', 'add', 'update', 'setdefault', 'pop'})


@contextmanager
def long_loops_shortened(
    mode: HollowMode, work: Work, owners: Iterable[object], passes: list[BackbonePass]
) -> Iterator[None]:
    """Covers loops over `range`, `zip` and `enumerate` in the files that define `owners`."""
    kinds = {kind for owner in owners for kind in type(owner).__mro__}
    names = {kind.__module__ for kind in kinds}
    with ExitStack() as undo:
        for name in names & sys.modules.keys():
            scope = vars(sys.modules[name])
            for real in () if name.partition('.')[0] in ('builtins', 'torch') else _ITERABLES:
                if real.__name__ not in scope:
                    scope[real.__name__] = _Watched(real, mode, work, passes)
                    undo.callback(scope.pop, real.__name__)
        yield


class _Watched:
    """Stands for one of the built-in iterables."""

    def __init__(
        self, real: type, mode: HollowMode, work: Work, passes: list[BackbonePass]
    ) -> None:
        self._real, self._mode, self._work, self._passes = real, mode, work, passes

    def __instancecheck__(self, item: object) -> bool:
        return isinstance(item, self._real)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        items, caller = self._real(*args, **kwargs), sys._getframe(1)
        if not _starts_a_filling_loop(caller.f_code, caller.f_lasti):
            return items
        counted = items if self._real is range or not args else args[0]
        turns = len(counted) if isinstance(counted, Sized) else 0
        if turns < (_FEWEST_TURNS if torch.is_grad_enabled() else _TRACED_WINDOWS + 1):
            return items
        return _Loop(self._mode, self._work, self._passes, turns, _name(caller)).over(items)


class _Mark(NamedTuple):
    """The counts at the start of a round of turns."""

    allocations: int
    live: int
    held: int  # bytes
    writes: int
    work: int
    kernels: KernelWork
    passes: int


class _Loop:
    """Watched in rounds. A short one may be over levels or scales, so its turns must be alike."""

    def __init__(
        self, mode: HollowMode, work: Work, passes: list[BackbonePass], turns: int, function: str
    ) -> None:
        self._mode, self._work, self._turns, self._function = mode, work, turns, function
        self._is_long = turns >= _LONG_FROM
        self._older = len(mode.ledger.sizes)  # allocations from before the loop
        self._passes, self._earlier_passes = passes, len(passes)
        self._marks: list[_Mark] = []

    def over(self, items: Iterable[Any]) -> Iterator[Any]:
        length = WATCHED_TURNS if self._is_long else 1
        for turn, item in enumerate(items):
            # After one turn, the loop's own variables hold their tensors.
            if len(self._passes) > self._earlier_passes:
                self._mark()
                if turn >= _TRACED_WINDOWS and self._skips_windows(self._turns - turn):
                    return
            elif turn and (turn - 1) % length == 0 and self._may_be_slow():
                self._mark()
                if self._is_steady() and self._skips((self._turns - turn) / length):
                    return
            yield item

    def _may_be_slow(self) -> bool:
        return self._is_long or (self._turns >= _FEWEST_TURNS and self._work.is_heavy)

    def _mark(self) -> None:
        ledger = self._mode.ledger
        held = [ledger.sizes[entry.index] for entry in ledger.live()]
        counts = len(ledger.sizes), len(held), sum(held), ledger.writes
        kernels = self._mode.kernels.total
        self._marks.append(_Mark(*counts, self._work.spent, kernels, len(self._passes)))

    def _filled_since(self, mark: _Mark) -> list[Entry]:
        older = (it for it in self._mode.ledger.live() if it.index < self._older)
        return [it for it in older if it.written_at > mark.writes]

    def _skips_windows(self, turns: int) -> bool:
        if len(self._marks) < 2:
            return False
        mode, (last, now) = self._mode, self._marks[-2:]
        filled = self._filled_since(last)
        grows = now.live > last.live or now.held > last.held or now.passes == last.passes
        passes = self._passes[self._earlier_passes :]
        if grows or not (filled and are_alike(passes)):
            return False
        if not (are_windows(passes) or self._has_long_been_alike()):
            return False
        for entry in filled:
            entry.value = mode.noise()
        mode.kernels.repeat(now.kernels.minus(last.kernels), turns)
        return True

    def _has_long_been_alike(self) -> bool:
        """Windows that are copied first can be told from flips only by their number."""
        marks, sizes = self._marks, self._mode.ledger.sizes
        if len(marks) != WATCHED_TURNS:
            return False
        turns = (sizes[a.allocations : b.allocations] for a, b in zip(marks, marks[1:]))
        return len({max(turn, default=0) for turn in turns}) == 1

    def _is_steady(self) -> bool:
        marks, sizes = self._marks[-3:], self._mode.ledger.sizes
        if len(marks) < 3 or marks[2].live > marks[1].live or marks[2].held > marks[1].held:
            return False
        first, second = (sizes[a.allocations : b.allocations] for a, b in zip(marks, marks[1:]))
        if self._is_long:  # its objects differ in size, but a later turn must not need more
            return max(second, default=0) <= max(first, default=0) and sum(second) <= sum(first)
        return first == second

    def _skips(self, rounds: float) -> bool:
        """Stand in for so many more rounds like the last, if that is worth it."""
        mode, (last, now) = self._mode, self._marks[-2:]
        slow = rounds * (now.work - last.work) > _MOST_WORK or now.work > _MOST_WORK_IN_STEP
        if not (slow or self._work.is_heavy):
            return False
        filled = self._filled_since(last)
        known = [it for it in filled if not isinstance(it.value, Noise)]
        if not filled or (known and not (slow and self._is_long)):
            return False
        if known:
            outcome = _give_up_contents(mode, known)
            warning = f'A long loop in {self._function} was traced only in part. {outcome}'
            mode.warnings[warning] = None
        mode.kernels.repeat(now.kernels.minus(last.kernels), rounds)
        return True


def _give_up_contents(mode: HollowMode, known: list[Entry]) -> str:
    """A mask is taken to be marked all over. Indices stay, or a sampler would find no negatives."""
    if all(entry.dtype is torch.long for entry in known):
        return 'Its later turns would reassign some positions.'
    for entry in known:
        entry.value = mode.noise()
    return 'It is taken to select every position, which may overestimate.'


def _name(frame: FrameType) -> str:
    return f'{frame.f_globals["__name__"].rpartition(".")[2]}.{frame.f_code.co_name}'


@lru_cache(maxsize=None)
def _starts_a_filling_loop(code: CodeType, call: int) -> bool:
    """Whether the call at this offset feeds a `for` whose body collects no Python objects."""
    rest = [it for it in dis.get_instructions(code) if it.offset > call]
    rest = [it for it in rest if it.opname not in ('EXTENDED_ARG', 'PRECALL')]
    if rest and rest[0].opname == 'CALL':  # Python 3.11 can call from the instruction before it
        del rest[0]
    if [it.opname for it in rest[:2]] != ['GET_ITER', 'FOR_ITER']:
        return False
    body = [it for it in rest[2:] if it.offset < rest[1].argval]
    methods = {it.argval for it in body if it.opname in ('LOAD_METHOD', 'LOAD_ATTR')}
    leaves = any(it.opname.startswith(('YIELD', 'RETURN', 'LIST_APPEND')) for it in body)
    return not leaves and methods.isdisjoint(_COLLECTING)
