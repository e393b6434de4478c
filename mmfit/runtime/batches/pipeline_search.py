"""Find the extreme results of a pipeline, one transform at a time.

Each transform is run with its random draws at their ends. The largest sample of each aspect ratio
goes on to the next, because a later resize can favour any of them. A transform that `stock` has no
scripts for is explored by hill climbing: its draws are moved one at a time while the result grows.
"""

from __future__ import annotations

import copy
import math
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from mmfit.core.errors import ModelError
from mmfit.core.job import Phase
from mmfit.runtime.batches import random_draws, stock
from mmfit.runtime.batches.images import blank_resampling
from mmfit.runtime.batches.random_draws import ENDS, FREE, GATE_OPEN, HIGH, LOW, MIDDLE, Script
from mmfit.tasks.base import Size, Task
from mmfit.tasks.samples import SHARED_FROM_BYTES, byte_size, image_shape

ASPECT_STEP = 1.15  # aspect ratios closer than this count as one
WRAP = object()  # in a list of steps: here a mixing wrapper takes over from its dataset
QUICK_SCRIPTS = (HIGH, GATE_OPEN)  # enough for a custom transform that has changed no size so far
FULL_CACHE = 5  # CachedMosaic passes samples through until it holds more than four
MOST_VARIED_DRAWS = 8
MOST_CHOICES = 32  # a draw with more values is a range, and only its ends and middle are tried
MOST_CLIMBS = 4
PROBING_SEEDS = 4
SEEDS = 24  # for randomness that cannot be steered


@dataclass(frozen=True)
class Move:
    """One transform that a sample has passed, and how to repeat it."""

    transform: Any
    script: Script
    area: int = 0  # of the result, where it must be reached again


@dataclass(frozen=True, eq=False)
class State:
    """A sample part of the way through a pipeline."""

    task: Task
    results: Any
    file_size: Size
    objects: int  # in the real sample; `results` may carry fewer that stand for them
    shape: tuple[int, int] = (0, 0)  # height, width
    trail: tuple[Move, ...] = ()
    partner: State | None = None  # what the wrapped dataset gives to Mosaic and its kin

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def file_area(self) -> int:
        return self.file_size[0] * self.file_size[1]

    def fresh(self) -> Any:
        """`results` for a transform to change. Pixels are shared: only their shape matters."""
        if not isinstance(self.results, dict):
            return self.results
        results = {key: _own(value) for key, value in self.results.items()}
        self.task.protect_objects(results)
        return results


class Partners:
    """The dataset that a mixing transform picks from: every item is the same worst sample."""

    def __init__(self, state: State) -> None:
        self.state = state

    def __len__(self) -> int:
        return FULL_CACHE

    def __getitem__(self, index: int) -> Any:
        return self.state.fresh()

    def __deepcopy__(self, memo: Any) -> Partners:
        return self

    def get_data_info(self, index: int) -> Any:
        return copy.deepcopy(self.state.results)

    def get_ann_info(self, index: int) -> Any:
        return self.state.results.get('ann_info')


def is_custom(step: object) -> bool:
    return step is not WRAP and not stock.all_stock(step)


class Search:
    def __init__(self, phase: Phase, steered: random_draws.SteeredRandom, thorough: bool) -> None:
        self.phase = phase
        self.steered = steered
        self.thorough = thorough  # run every step at every stage, with real pixels
        self.warnings: list[str] = []
        self._blank: set[int] = set()  # steps after which nothing can look at the pixels

    def extremes(self, steps: Sequence[Any], starts: Sequence[State]) -> list[State]:
        """The final states worth considering, without their `results`: see `finish`."""
        custom = [i for i, step in enumerate(steps) if is_custom(step)]
        first_blank = len(steps) if self.thorough else max(custom, default=-1) + 1
        setters = [i for i, step in enumerate(steps) if stock.sets_size(step)]
        # Before a step that sets the size outright, only the number of objects matters.
        last_setter = setters[-1] if setters and not custom else -1
        states = list(starts)
        for index, step in enumerate(steps):
            if index <= last_setter:
                states = [max(states, key=lambda s: (s.objects, s.file_area))]
            sized = index >= last_setter and not stock.only_zooms_out(steps[index:])
            states = self._through(step, states, index >= first_blank, sized)
        return [replace(state, results=None, partner=None) for state in states]

    def draw(self, steps: Sequence[Any], state: State, number: int) -> State | None:
        """The result of unsteered draws, or None where a step rejects the sample or fails."""
        for index, step in enumerate(steps):
            script = replace(FREE, seed=number * len(steps) + index)
            if step is WRAP:
                state = replace(state, partner=state, trail=(*state.trail, Move(step, script)))
            elif id(step) in self._blank and stock.is_neutral(step, state.task):
                state = replace(state, trail=(*state.trail, Move(step, script)))
            else:
                ends = self._scripted(step, state, [script])
                if not ends:
                    return None
                state = ends[0]
        return replace(state, results=None, partner=None)

    def finish(self, trail: Sequence[Move], state: State) -> Any:
        """Repeat the way to a final state, now with the steps that the search passed over."""
        for move in trail:
            state = self._redo(move, state)
        return state.results

    def _redo(self, move: Move, state: State) -> State:
        if move.transform is WRAP:
            return replace(state, partner=state)
        best, failure = None, None
        for seed in range(4 * SEEDS):
            script = replace(move.script, seed=move.script.seed + seed)
            try:
                end = self._run(state, move.transform, script)
            except ModelError as error:  # some colour transforms fail on some draws
                end, failure = None, error
            best = max(best, end, key=_rank)
            if (best and best.area >= move.area) or (not best and seed >= SEEDS):
                break
        if best is None:
            raise failure or self._rejection(move.transform)
        return best

    def _through(self, step: Any, states: list[State], blank: bool, sized: bool) -> list[State]:
        """`blank`: no later step looks at the pixels. `sized`: this one bears on the final size."""
        passed = [replace(s, trail=(*s.trail, Move(step, FREE))) for s in states]
        if step is WRAP:
            return [replace(state, partner=state) for state in passed]
        if blank:
            self._blank.add(id(step))
        if stock.is_neutral(step, states[0].task):
            return passed if blank else [self._redo(Move(step, FREE), s) for s in states]
        branches = _branches(step)
        if branches is not None:
            reached = []
            for branch in branches:
                inside = states
                for inner in branch:
                    inside = self._through(inner, inside, blank, sized)
                reached += inside
            return _frontier(reached)
        scripts = None if is_custom(step) else stock.known_scripts(step)
        if scripts and not sized and stock.stock_name(step) not in stock.MIXERS:
            scripts = scripts[:1]
        reached = []
        for state in states:
            ends = self._scripted(step, state, scripts or ())
            unchanged = _outcomes([state])
            if not ends or (scripts == QUICK_SCRIPTS and _outcomes(ends) != unchanged):
                ends = self._explore(step, state)
                if _outcomes(ends) == unchanged and is_custom(step):
                    scripts = QUICK_SCRIPTS
            reached += _frontier(ends)
        return _frontier(reached)

    def _scripted(self, step: Any, state: State, scripts: Sequence[Script]) -> list[State]:
        ends = []
        for script in scripts:
            with suppress(ModelError):  # if all of them fail, exploring reports it
                ends.append(self._run(state, step, script))
            if not self.steered.draws:
                break
        return list(filter(None, ends))

    def _explore(self, step: Any, state: State) -> list[State]:
        ends: dict[Script, State | None] = {}
        draws: dict[Script, list[int]] = {}
        failures = []

        def attempt(*scripts: Script) -> None:
            for script in (script for script in scripts if script not in ends):
                try:
                    ends[script] = self._run(state, step, script)
                except ModelError as error:  # the very end of a range can be degenerate
                    ends[script] = None
                    failures.append(error)
                draws[script] = self.steered.draws

        def best() -> Script:
            return max(ends, key=lambda script: _rank(ends[script]))

        attempt(HIGH)
        # A custom transform may keep a generator of its own.
        if is_custom(step) or self.steered.used_other_randomness():
            attempt(*(replace(HIGH, seed=seed) for seed in range(PROBING_SEEDS)))
        if len(_outcomes(ends.values())) > 1:
            attempt(*(replace(HIGH, seed=seed) for seed in range(SEEDS)))
            self.warnings.append(
                f'{_name(step)} draws from a generator that cannot be steered, so its largest '
                f'result was taken from {SEEDS} tries and a larger one may occur.'
            )
        if draws[HIGH]:
            attempt(LOW, MIDDLE, GATE_OPEN)
            # A single draw may be a choice among many, of which only one changes anything.
            if _outcomes(ends.values()) != _outcomes([state]) or len(draws[HIGH]) <= 2:
                attempt(*_neighbours(HIGH, draws[HIGH]), *_neighbours(LOW, draws[LOW]))
                for _ in range(MOST_CLIMBS):
                    base = best()
                    attempt(*_neighbours(base, draws[base]))
                    if best() == base:
                        break
            if not any(ends.values()):
                attempt(*(replace(FREE, seed=seed) for seed in range(SEEDS)))
        if not any(ends.values()):
            raise failures[0] if failures else self._rejection(step)
        return list(filter(None, ends.values()))

    def _run(self, state: State, step: Any, script: Script) -> State | None:
        """The state after `step`, or None where it rejects the sample."""
        self.steered.begin(f'Running the pipeline step {_name(step)}')
        try:
            return self._advance(state, step, script)
        except Exception as error:
            raise ModelError(
                f'The {self.phase} pipeline step {_name(step)} failed on a synthetic '
                f'{state.file_size[0]}x{state.file_size[1]} image: {type(error).__name__}: {error}',
            ) from error

    def _advance(self, state: State, step: Any, script: Script) -> State | None:
        results, partner = state.fresh(), state.partner or state
        # Mixing transforms are handed their other images as their dataset would hand them.
        if isinstance(getattr(step, 'results_cache', None), list):
            step.results_cache[:] = [state.fresh()] * FULL_CACHE
        elif hasattr(step, 'get_indexes') and not hasattr(step, 'pre_transform'):
            self.steered.load(LOW)
            picked = step.get_indexes(Partners(partner))
            results['mix_results'] = [partner.fresh() for _ in np.atleast_1d(picked)]
        self.steered.load(script)
        with blank_resampling() if id(step) in self._blank else nullcontext():
            results = step(results)
        if results is None:
            return None
        if isinstance(results, dict):
            results.pop('mix_results', None)
        before, after = map(state.task.carried_objects, (state.results, results))
        objects = state.objects
        if stock.stock_name(step) == 'CopyPaste':
            # Whole-image objects hide each other, which real ones need not do.
            most = step.max_num_pasted - 1 if step.selected else partner.objects
            objects += min(partner.objects, most)
        elif before and after is not None:
            objects = round(objects * after / before)
        shape = image_shape(results)
        trail = (*state.trail, Move(step, script, shape[0] * shape[1]))
        return replace(state, results=results, objects=objects, shape=shape, trail=trail)

    def _rejection(self, step: Any) -> ModelError:
        return ModelError(
            f'The {self.phase} pipeline step {_name(step)} rejects every synthetic sample.',
        )


def _outcomes(states: Iterable[State | None]) -> set[tuple[tuple[int, int], int]]:
    return {(state.shape, state.objects) for state in states if state}


def _name(step: Any) -> str:
    return getattr(step, '__name__', type(step).__name__)


def _branches(step: Any) -> list[list[Any]] | None:
    """The sequences that a plain wrapper chooses between."""
    name, inner = stock.stock_name(step), stock.children(step)
    if name == 'Compose':
        return [inner]
    if name == 'RandomApply':
        return [inner] * (step.prob > 0) + [[]] * (step.prob < 1)
    if name in ('RandomChoice', 'AutoAugment'):
        chances = getattr(step, 'prob', None) or [1] * len(inner)
        return [[branch] for branch, chance in zip(inner, chances) if chance > 0]
    return None


def _frontier(states: list[State]) -> list[State]:
    """The states from which later transforms could still reach an extreme."""
    if not any(state.area for state in states):
        return states
    by_aspect: dict[int, State] = {}
    for state in sorted(states, key=lambda s: (s.area, s.objects, s.file_area)):
        height, width = state.shape
        by_aspect[round(math.log(max(width, 1) / max(height, 1), ASPECT_STEP))] = state
    kept = [
        *by_aspect.values(),
        max(states, key=lambda s: (s.shape[0], s.area, s.objects)),
        max(states, key=lambda s: (s.shape[1], s.area, s.objects)),
        max(states, key=lambda s: (s.objects, s.area)),
        max(states, key=lambda s: (s.file_area, s.area, s.objects)),
        min(states, key=lambda s: s.area),  # tells whether the size varies at all
    ]
    return list({(s.shape, s.objects, s.file_area): s for s in kept}.values())


def _rank(state: State | None) -> tuple[int, int]:
    return (state.area, state.objects) if state else (-1, -1)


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


def _own(value: Any) -> Any:
    if byte_size(value) >= SHARED_FROM_BYTES:
        return value
    return value.clone() if hasattr(value, 'clone') else copy.copy(value)
