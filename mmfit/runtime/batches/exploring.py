"""Find the extremes of a transform that nothing is known about, by moving its draws."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Callable, Iterator, Sequence

from mmfit.core.errors import ModelError
from mmfit.runtime.batches.dice import Dice, Script
from mmfit.runtime.batches.running import State
from mmfit.runtime.batches.stock import ENDS, GATE_OPEN, HIGH, LOW, MIDDLE

MOST_VARIED_DRAWS = 8
MOST_CHOICES = 32  # a draw with more values is a range, and only its ends and middle are tried
MOST_CLIMBS = 4
PROBING_SEEDS = 4
SEEDS = 24  # for randomness that cannot be steered


@dataclass(frozen=True)
class Exploration:
    ends: list[State]
    sampled: bool  # the size depends on randomness that could not be steered
    failure: ModelError | None


class _Trials:
    def __init__(self, run: Callable[[Script], State | None], dice: Dice) -> None:
        self._run, self._dice = run, dice
        self.ends: dict[Script, State | None] = {}
        self.draws: dict[Script, list[int]] = {}
        self.failure: ModelError | None = None

    def add(self, *scripts: Script) -> None:
        for script in scripts:
            if script not in self.ends:
                try:
                    self.ends[script] = self._run(script)
                except ModelError as error:  # the very end of a range can be degenerate
                    self.ends[script], self.failure = None, self.failure or error
                self.draws[script] = self._dice.draws

    def outcomes(self) -> set[tuple[tuple[int, int], int]]:
        return {(end.shape, end.objects) for end in self.ends.values() if end}

    def best(self) -> Script:
        return max(self.ends, key=lambda script: rank(self.ends[script]))


def rank(state: State | None) -> tuple[int, int]:
    return (state.area, state.objects) if state else (-1, -1)


def explore(
    run: Callable[[Script], State | None], start: State, dice: Dice, trusted: bool
) -> Exploration:
    """`trusted` says that the transform keeps no generator of its own."""
    trials = _Trials(run, dice)
    trials.add(HIGH)
    draws = trials.draws[HIGH]
    if not trusted or dice.used_other_randomness():
        trials.add(*(replace(HIGH, seed=seed) for seed in range(PROBING_SEEDS)))
    sampled = len(trials.outcomes()) > 1
    if sampled:
        trials.add(*(replace(HIGH, seed=seed) for seed in range(SEEDS)))
    if draws:
        trials.add(LOW, MIDDLE, GATE_OPEN)
    # A single draw may be a choice among many, of which only one changes anything.
    if draws and (trials.outcomes() != {(start.shape, start.objects)} or len(draws) <= 2):
        trials.add(*_neighbours(HIGH, draws), *_neighbours(LOW, trials.draws[LOW]))
        for _ in range(MOST_CLIMBS):
            base = trials.best()
            trials.add(*_neighbours(base, trials.draws[base]))
            if trials.best() == base:
                break
    if draws and not trials.outcomes():
        trials.add(*(Script(rest=None, seed=seed) for seed in range(SEEDS)))
    return Exploration(list(filter(None, trials.ends.values())), sampled, trials.failure)


def _neighbours(base: Script, draws: Sequence[int]) -> Iterator[Script]:
    """`base` with one draw moved. The draws after it are tried both high and as they were."""
    positions = (*base.first, *[base.rest or 0.0] * len(draws))[: len(draws)]
    for index, values in enumerate(draws[:MOST_VARIED_DRAWS]):
        few = 1 < values <= MOST_CHOICES
        for position in [i / (values - 1) for i in range(values)] if few else ENDS:
            for later in ((), positions[index + 1 : MOST_VARIED_DRAWS]):
                first = [*positions[:index], position, *later]
                while first and first[-1] == 1.0:  # the same script, so that it is run once
                    first.pop()
                yield Script(tuple(first), 1.0, base.seed)
