"""Find the extreme results of a pipeline, one transform at a time.

Each transform is run with its random draws at their ends. The largest sample of each aspect ratio
goes on to the next, because a later resize can favour any of them.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Iterable, Sequence

from mmfit.errors import ModelError
from mmfit.worker.batches import stock
from mmfit.worker.batches.dice import Dice, Script
from mmfit.worker.batches.running import State, advance
from mmfit.worker.batches.task import Task

ASPECT_STEP = 1.15  # aspect ratios closer than this count as one
MOST_VARIED_DRAWS = 8
MOST_CHOICES = 32
SEEDS = 24  # for randomness that cannot be steered
WRAP = 'wrap'  # in a list of steps: here a mixing wrapper takes over from its dataset


class Search:
    def __init__(self, task: Task, dice: Dice, warnings: list[str]) -> None:
        self.task = task
        self.dice = dice
        self.warnings = warnings
        self.blank: set[int] = set()  # steps after which nothing can look at the pixels

    def extremes(self, steps: Sequence[Any], starts: Sequence[State]) -> list[State]:
        """The final states worth considering. Their `results` are unfinished: see `finish`."""
        custom = [i for i, step in enumerate(steps) if step != WRAP and not stock.all_stock(step)]
        first_blank = custom[-1] + 1 if custom else 0
        setters = [i for i, step in enumerate(steps) if stock.sets_size(step)]
        states = list(starts)
        for index, step in enumerate(steps):
            if setters and index <= setters[-1] and not custom:
                states = [max(states, key=lambda s: (s.objects, _pixels(s.source)))]
            size_matters = bool(custom or not setters or index >= setters[-1])
            states = self._through(step, states, index >= first_blank, size_matters)
        return states

    def finish(self, state: State, start: State) -> Any:
        """Repeat the way to `state`, now with the steps that the search could pass over."""
        current = start
        for step, script in state.trail:
            if step == WRAP:
                current = replace(current, partner=current)
                continue
            scripts = [script, *(Script(rest=None, seed=seed) for seed in range(1, SEEDS))]
            tries = (self._run(current, step, each) for each in scripts)
            current = next(filter(None, tries), None) or self._rejected(step)
        return current.results

    def _through(self, step: Any, states: list[State], blank: bool, sized: bool) -> list[State]:
        if step == WRAP:
            return [replace(s, partner=s, trail=(*s.trail, (WRAP, stock.FREE))) for s in states]
        if blank:
            self.blank.add(id(step))
        if stock.is_neutral(step, self.task.classifies):
            if blank:
                return [replace(s, trail=(*s.trail, (step, stock.FREE))) for s in states]
            return self._each(step, states, (stock.FREE,))
        branches = _branches(step, self.task)
        if branches is not None:
            reached = []
            for branch in branches:
                inside = states
                for inner in branch:
                    inside = self._through(inner, inside, blank, sized)
                reached += inside
            return _frontier(reached)
        scripts = stock.known_scripts(step) if stock.all_stock(step) else None
        if scripts is not None:
            return self._each(step, states, scripts if sized else scripts[:1])
        return _frontier([end for state in states for end in self._explore(step, state)])

    def _each(self, step: Any, states: list[State], scripts: Sequence[Script]) -> list[State]:
        reached = []
        for state in states:
            for script in scripts:
                reached.append(self._run(state, step, script))
                if not self.dice.draws:
                    break
        if not any(reached):
            return _frontier([end for state in states for end in self._explore(step, state)])
        return _frontier(filter(None, reached))

    def _explore(self, step: Any, state: State) -> list[State]:
        """Vary the draws of a transform that nothing is known about."""
        found: dict[Script, State | None] = {}
        draws: dict[Script, list[int]] = {}
        failures: list[ModelError] = []

        def run(*scripts: Script) -> None:
            for script in scripts:
                if script not in found:
                    try:
                        found[script] = self._run(state, step, script)
                    except ModelError as error:  # the very end of a range can be degenerate
                        found[script] = None
                        failures.append(error)
                    draws[script] = self.dice.draws

        def outcomes(*scripts: Script) -> set[Any]:
            ends = [found[script] for script in scripts or found]
            return {(end.shape, end.objects) if end else None for end in ends}

        def best() -> Script:
            return max(found, key=lambda script: _rank(found[script]))

        run(stock.HIGH)
        if not stock.all_stock(step) or self.dice.used_other_randomness():
            reseeded = [replace(stock.HIGH, seed=seed) for seed in range(1, 4)]
            run(*reseeded[: 3 if self.dice.used_other_randomness() else 1])
        if len(outcomes()) > 1:
            run(*(replace(stock.HIGH, seed=seed) for seed in range(SEEDS)))
            self.warnings.append(
                f'{_name(step)} draws from a generator that cannot be steered, so its largest '
                f'result was taken from {SEEDS} tries and a larger one may occur.'
            )
        if draws[stock.HIGH]:
            run(stock.LOW, stock.MIDDLE, stock.GATE_OPEN)
        if outcomes() != {(state.shape, state.objects)} or len(draws[stock.HIGH]) <= 2:
            varied = set()
            bases = [stock.HIGH, stock.LOW] if draws[stock.HIGH] else []
            while bases:
                varied.update(bases)
                for base in bases:
                    run(*_neighbours(base, draws[base]))
                bases = [best()] if best() not in varied and len(varied) < 6 else []
        if not any(found.values()):
            run(*(Script(rest=None, seed=seed) for seed in range(4 if failures else SEEDS)))
        if not any(found.values()):
            if failures:
                raise failures[0]
            self._rejected(step)
        return list(filter(None, found.values()))

    def _run(self, state: State, step: Any, script: Script) -> State | None:
        try:
            return advance(state, step, script, self.dice, id(step) in self.blank)
        except Exception as error:
            raise ModelError(
                f'The {self.task.phase} pipeline step {_name(step)} failed on a synthetic '
                f'{state.source[0]}x{state.source[1]} image: {type(error).__name__}: {error}',
                'mmfit gives a pipeline what the stock image datasets give it. If this step needs '
                'more from its dataset, estimate a copy of the config without it.',
            ) from error

    def _rejected(self, step: Any) -> Any:
        raise ModelError(
            f'The {self.task.phase} pipeline step {_name(step)} rejects every synthetic sample.',
            'Check its thresholds against --image-size, or estimate a copy of the config '
            'without it.',
        )


def _name(step: Any) -> str:
    return getattr(step, '__name__', type(step).__name__)


def _pixels(size: tuple[int, int]) -> int:
    return size[0] * size[1]


def _rank(state: State | None) -> tuple[int, int]:
    return (state.area, state.objects) if state else (-1, -1)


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


def _neighbours(base: Script, draws: Sequence[int]) -> Iterable[Script]:
    """`base` with one draw moved. The draws after it are tried both as they were and high."""
    positions = (*base.first, *[base.rest or 0.0] * len(draws))[: len(draws)]
    for index, values in enumerate(draws[:MOST_VARIED_DRAWS]):
        few = 1 < values <= MOST_CHOICES
        for position in [i / (values - 1) for i in range(values)] if few else stock.ENDS:
            moved = (*positions[:index], position)
            yield Script(moved, 1.0, base.seed)
            if base.first[index + 1 :]:
                yield Script((*moved, *base.first[index + 1 :]), 1.0, base.seed)


def _frontier(states: Iterable[State]) -> list[State]:
    states = list(states)
    if not any(state.area for state in states):
        return states

    def original(state: State) -> int:
        return _pixels(state.source)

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
