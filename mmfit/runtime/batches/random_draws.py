"""Control the random draws of transforms, so that their extremes are derived and not sampled."""

from __future__ import annotations

import random
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Callable, Iterator, Sequence

import numpy as np
import torch

from mmfit.runtime.patching import patched

# Past this many draws a transform is retrying until it likes the result, and a draw that never
# changes would keep it going for ever.
MOST_STEERED_DRAWS = 48
LONGEST_STEERED_VECTOR = 4  # anything longer is noise for the pixels
ALMOST_ONE = 1 - 1e-9

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Script:
    """Where each draw of one call lands, from 0 (its lowest value) to 1 (its highest)."""

    first: tuple[float, ...] = ()
    rest: float | None = 1.0  # None leaves the later draws to the seed
    seed: int = 0


LOW, MIDDLE, HIGH, FREE = Script(rest=0.0), Script(rest=0.5), Script(rest=1.0), Script(rest=None)
GATE_OPEN = Script((0.0,), 1.0)  # `if draw < prob`, then the largest of everything
ENDS = (0.0, 0.5, 1.0)


class SteeredRandom:
    """Stands in for the global generators of numpy and the standard library."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._progress = progress
        self._work = 'Building the pipeline'
        self.script = FREE
        self.draws: list[int] = []  # how many values each draw had; 0 for a real number

    def load(self, script: Script) -> None:
        self.script, self.draws = script, []
        random.seed(script.seed)
        np.random.seed(script.seed)
        torch.default_generator.manual_seed(script.seed)

    def begin(self, work: str) -> None:
        """Report `work` at once, and again at each of its draws."""
        self._work = work
        self._report()

    def _report(self) -> None:
        if self._progress:
            self._progress(self._work)

    def reporting(self, draw: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            self._report()
            return draw(*args, **kwargs)

        return call

    def used_other_randomness(self) -> bool:
        """Whether torch's generator, which is seeded but not steered, has moved since `load`."""
        untouched = torch.Generator().manual_seed(self.script.seed)
        return not torch.equal(torch.get_rng_state(), untouched.get_state())

    def _steers(self, size: Any = None) -> bool:
        scripted = len(self.draws) < len(self.script.first) or self.script.rest is not None
        short = size is None or np.prod(size) <= LONGEST_STEERED_VECTOR
        return bool(scripted and short and len(self.draws) < MOST_STEERED_DRAWS)

    def _position(self, values: int) -> float:
        first, index = self.script.first, len(self.draws)
        self.draws.append(values)
        return first[index] if index < len(first) else self.script.rest or 0.0

    def _index(self, values: int) -> int:
        return round(self._position(values) * (values - 1))

    def _fraction(self) -> float:
        # Not exactly 0, which no generator gives in practice and `draw > 0` would treat apart.
        return min(max(self._position(0), 1e-9), ALMOST_ONE)

    def _shaped(self, draw: Callable[[], Any], size: Any) -> Any:
        if size is None:
            return draw()
        return np.array([draw() for _ in range(int(np.prod(size)))]).reshape(size)

    def numpy_stand_ins(self) -> dict[str, Callable[..., Any]]:
        real_uniform, real_randint = np.random.uniform, np.random.randint
        real_choice = np.random.choice

        def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
            if not self._steers(size) or np.ndim(low) or np.ndim(high):
                return real_uniform(low, high, size)
            return self._shaped(lambda: low + (high - low) * self._fraction(), size)

        def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
            start, stop = (0, low) if high is None else (low, high)
            if not self._steers(size) or np.ndim(start) or np.ndim(stop) or start >= stop:
                return real_randint(low, high, size, dtype)
            drawn = self._shaped(lambda: int(start) + self._index(int(stop) - int(start)), size)
            return drawn if size is None else drawn.astype(dtype)

        def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
            if size is not None or not self._steers():
                return real_choice(a, size, replace, p)
            items = range(a) if isinstance(a, (int, np.integer)) else a
            possible = [item for i, item in enumerate(items) if p is None or p[i] > 0]
            return possible[self._index(len(possible))]

        def sample(size: Any = None) -> Any:
            return uniform(size=size)

        return {
            'uniform': uniform,
            'randint': randint,
            'choice': choice,
            'random': sample,
            'random_sample': sample,
            'rand': lambda *shape: uniform(size=shape or None),
        }

    def stdlib_stand_ins(self) -> dict[str, Callable[..., Any]]:
        real_random, real_choice = random.random, random.choice

        def fraction() -> float:
            return self._fraction() if self._steers() else real_random()

        def choice(items: Any) -> Any:
            return items[self._index(len(items))] if self._steers() else real_choice(items)

        return {
            'random': fraction,
            'uniform': lambda a, b: a + (b - a) * fraction(),
            'choice': choice,
            'randint': lambda a, b: choice(range(a, b + 1)),
            'randrange': lambda *bounds: choice(range(*bounds)),
        }


def _draws_of(generator: ModuleType) -> dict[str, Callable[..., Any]]:
    """Every function of the module that draws from its global generator."""
    return {
        name: function
        for name, function in vars(generator).items()
        if isinstance(getattr(function, '__self__', None), (random.Random, np.random.RandomState))
        and not name.endswith(('seed', 'state'))
    }


@contextmanager
def steered_random(
    modules: Sequence[ModuleType], progress: Progress | None = None
) -> Iterator[SteeredRandom]:
    """Steer the global generators, also as `modules` imported them; then put everything back.

    `progress` is called at every draw, steered or not, so it can end a loop that retries for ever.
    """
    steered = SteeredRandom(progress)
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        tables = {np.random: steered.numpy_stand_ins(), random: steered.stdlib_stand_ins()}
        for generator, stand_ins in tables.items():
            if progress:
                draws = {**_draws_of(generator), **stand_ins}
                stand_ins = {name: steered.reporting(draw) for name, draw in draws.items()}
            by_real = {id(getattr(generator, name)): new for name, new in stand_ins.items()}
            for module in modules:  # `from random import randint` keeps the real function
                for name, value in list(vars(module).items()):
                    if id(value) in by_real:
                        undo.enter_context(patched(module, {name: by_real[id(value)]}))
            undo.enter_context(patched(generator, stand_ins))
        steered.load(FREE)
        yield steered
