"""Find the extreme results of a pipeline, one transform at a time.

Each transform is run with its random draws at their ends. The largest sample of each aspect ratio
goes on to the next, because a later resize can favour any of them.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, Iterable, Sequence

from mmfit.core.errors import ModelError
from mmfit.runtime.batches import stock
from mmfit.runtime.batches.dice import Dice, Script
from mmfit.runtime.batches.exploring import SEEDS, explore, rank
from mmfit.runtime.batches.running import Move, State, advance
from mmfit.runtime.batches.stock import all_stock
from mmfit.runtime.batches.task import Task

ASPECT_STEP = 1.15  # aspect ratios closer than this count as one
WRAP = object()  # in a list of steps: here a mixing wrapper takes over from its dataset
# Enough for a custom transform that left the sample before as it was.
UNREMARKABLE = (stock.HIGH, stock.GATE_OPEN)


class Search:
    def __init__(self, task: Task, dice: Dice, thorough: bool) -> None:
        self.task = task
        self.dice = dice
        self.thorough = thorough  # run every step at every stage, with real pixels
        self.warnings: list[str] = []
        self._blank: set[int] = set()  # steps after which nothing can look at the pixels

    def extremes(self, steps: Sequence[Any], starts: Sequence[State]) -> list[State]:
        """The final states worth considering. Their `results` are unfinished: see `finish`."""
        custom = [i for i, step in enumerate(steps) if step is not WRAP and not all_stock(step)]
        first_blank = len(steps) if self.thorough else max(custom, default=-1) + 1
        setters = [i for i, step in enumerate(steps) if stock.sets_size(step)]
        # Before a step that sets the size outright, only the number of objects matters.
        last_setter = setters[-1] if setters and not custom else -1
        states = list(starts)
        for index, step in enumerate(steps):
            if index <= last_setter:
                states = [max(states, key=lambda s: (s.objects, math.prod(s.source)))]
            sized = index >= last_setter and not stock.only_zooms_out(steps[index:])
            states = self._through(step, states, index >= first_blank, sized)
        return states

    def finish(self, trail: Sequence[Move], state: State) -> Any:
        """Repeat the way to a final state, now with the steps that the search passed over."""
        for move in trail:
            state = (
                replace(state, partner=state) if move.transform is WRAP else self._redo(move, state)
            )
        return state.results

    def _redo(self, move: Move, state: State) -> State:
        best, failure = None, None
        for seed in range(4 * SEEDS):
            script = replace(move.script, seed=move.script.seed + seed)
            try:
                end = self._run(state, move.transform, script)
            except ModelError as error:  # some colour transforms fail on some draws
                end, failure = None, error
            best = max(best, end, key=rank)
            if (best and best.area >= move.area) or (not best and seed >= SEEDS):
                break
        if best is None:
            raise failure or self._rejection(move.transform)
        return best

    def _through(self, step: Any, states: list[State], blank: bool, sized: bool) -> list[State]:
        passed = [replace(s, trail=(*s.trail, Move(step, stock.FREE))) for s in states]
        if step is WRAP:
            return [replace(state, partner=state) for state in passed]
        if blank:
            self._blank.add(id(step))
        if stock.is_neutral(step, self.task.classifies):
            return passed if blank else [self._redo(Move(step, stock.FREE), s) for s in states]
        branches = _branches(step, self.task)
        if branches is not None:
            reached = []
            for branch in branches:
                inside = states
                for inner in branch:
                    inside = self._through(inner, inside, blank, sized)
                reached += inside
            return _frontier(reached)
        scripts = stock.known_scripts(step) if all_stock(step) else None
        if scripts and not sized and stock.stock_name(step) not in stock.MIXERS:
            scripts = scripts[:1]
        reached = []
        for state in states:
            ends = self._scripted(step, state, scripts or ())
            unchanged = {(state.shape, state.objects)}
            if not ends or (scripts == UNREMARKABLE and _outcomes(ends) != unchanged):
                ends = self._explore(step, state)
                if _outcomes(ends) == unchanged and not all_stock(step):
                    scripts = UNREMARKABLE
            reached += _frontier(ends)
        return _frontier(reached)

    def _scripted(self, step: Any, state: State, scripts: Sequence[Script]) -> list[State]:
        ends = []
        for script in scripts:
            with suppress(ModelError):  # if all of them fail, exploring reports it
                ends.append(self._run(state, step, script))
            if not self.dice.draws:
                break
        return list(filter(None, ends))

    def _explore(self, step: Any, state: State) -> list[State]:
        found = explore(
            lambda script: self._run(state, step, script), state, self.dice, all_stock(step)
        )
        if found.sampled:
            self.warnings.append(
                f'{_name(step)} draws from a generator that cannot be steered, so its largest '
                f'result was taken from {SEEDS} tries and a larger one may occur.'
            )
        if not found.ends:
            raise found.failure or self._rejection(step)
        return found.ends

    def _run(self, state: State, step: Any, script: Script) -> State | None:
        try:
            return advance(state, step, script, self.dice, id(step) in self._blank)
        except Exception as error:
            raise ModelError(
                f'The {self.task.phase} pipeline step {_name(step)} failed on a synthetic '
                f'{state.source[0]}x{state.source[1]} image: {type(error).__name__}: {error}',
                'mmfit gives a pipeline what the stock image datasets give it. If this step needs '
                'more from its dataset, estimate a copy of the config without it.',
            ) from error

    def _rejection(self, step: Any) -> ModelError:
        return ModelError(
            f'The {self.task.phase} pipeline step {_name(step)} rejects every synthetic sample.',
            'Check its thresholds against --image-size, or estimate a copy of the config '
            'without it.',
        )


def _outcomes(states: Iterable[State]) -> set[tuple[tuple[int, int], int]]:
    return {(state.shape, state.objects) for state in states}


def _name(step: Any) -> str:
    return getattr(step, '__name__', type(step).__name__)


def _branches(step: Any, task: Task) -> list[list[Any]] | None:
    """The sequences that a plain wrapper chooses between."""
    name, inner = stock.stock_name(step), stock.children(step)
    if name == 'Compose':
        return [inner]
    if name == 'RandomApply':
        return [inner] * (step.prob > 0) + [[]] * (step.prob < 1)
    if name == 'RandomChoice' or (name == 'AutoAugment' and not task.classifies):
        chances = getattr(step, 'prob', None) or [1] * len(inner)
        return [[branch] for branch, chance in zip(inner, chances) if chance > 0]
    return None


def _frontier(states: Iterable[State]) -> list[State]:
    states = list(states)
    if not any(state.area for state in states):
        return states

    def original(state: State) -> int:
        return math.prod(state.source)

    by_aspect: dict[int, State] = {}
    for state in sorted(states, key=lambda s: (s.area, s.objects, original(s))):
        height, width = state.shape
        by_aspect[round(math.log(max(width, 1) / max(height, 1), ASPECT_STEP))] = state
    kept = [
        *by_aspect.values(),
        max(states, key=lambda s: (s.shape[0], s.area, s.objects)),
        max(states, key=lambda s: (s.shape[1], s.area, s.objects)),
        max(states, key=lambda s: (s.objects, s.area)),
        max(states, key=lambda s: (original(s), s.area, s.objects)),
        min(states, key=lambda s: s.area),  # tells whether the size varies at all
    ]
    return list({(s.shape, s.objects, original(s)): s for s in kept}.values())
