"""Where the data is not known: the most objects and the largest files with which a phase fits.

Each figure that is stated has been traced.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Callable

from mmfit.core.errors import MMFitError
from mmfit.core.job import ONE_SIZE, PHASE_NAMES, LoadedConfig, Phase
from mmfit.core.results import PhaseEstimate
from mmfit.packages import package_of

if TYPE_CHECKING:
    from mmfit.estimation.estimator import Estimator

_SIZE_STEP = (80, 60)
_SMALLEST_STEPS, _CAMERA_STEPS = 6, 75  # 480x360, and 27 megapixels
_PHOTO = (1600, 1200)
_DENSE = 200  # objects, as in aerial photos and on shop shelves
_MOST_PROBES = 5
_PROBED_IMAGES = 128  # a large batch is slow to trace, so it gets fewer probes
_CLOSE = 1.05
_UNSHRUNK = 0.9  # of a file's pixels: an input this large grows with the files


@dataclass(frozen=True)
class BreakEven:
    estimator: Estimator
    config: LoadedConfig
    phase: Phase
    step: PhaseEstimate
    card_mib: int

    def sentences(self) -> list[str]:
        """A phase that fits is asked only about what was assumed, not about the user's bounds."""
        facts = self.estimator.traced_data(self.config, self.phase)
        traces = self.estimator.traces(self.config, self.phase)
        fits = self.step.required_mib <= self.card_mib
        unsure = ('assumed',) if fits else ('assumed', 'bound')
        by_objects = facts.objects_basis in unsure and any(it.has_objects for it in traces)
        by_size = facts.size_basis in unsure and any(it.varying for it in traces)
        found = [self._objects(fits) if by_objects else '', self._size(fits) if by_size else '']
        if by_size and not fits and not found[1]:
            found[1] = self._one_shape(by_objects and not found[0])
        name = PHASE_NAMES[self.phase].capitalize()
        return [f'{name} {sentence}' for sentence in found if sentence]

    def _objects(self, fits: bool) -> str:
        facts = self.estimator.data(self.config, self.phase)
        counted = package_of(self.config).task.counts_objects
        high = max(_DENSE, facts.objects) if fits and counted else facts.objects
        low = max(1, int(facts.likely_mean_objects)) if fits else 1  # the worst batch has more
        most = self._largest(lambda count: self._required(objects=count), low, high)
        if most is None:
            return ''
        if facts.objects_basis == 'assumed':
            mean = f'{facts.likely_mean_objects:.0f} on average and ' * counted
            instead = f'mmfit assumed {mean}{facts.objects} at most (set --objects)'
        else:
            instead = f'--objects gives every image {facts.objects}'
        noun = ('object', 'objects') if counted else ('class', 'classes')
        limit = 'even with' if fits and most == high else 'with up to'
        return f'fits {limit} {most} {noun[most > 1]} an image; {instead}.'

    def _size(self, fits: bool) -> str:
        if not self._grows_with_files():
            return ''
        facts = self.estimator.data(self.config, self.phase)
        largest = max(facts.image_sizes, key=math.prod)
        given = int(math.sqrt(math.prod(largest) / math.prod(_SIZE_STEP)))
        high = max(_CAMERA_STEPS if fits else _SMALLEST_STEPS, given)

        def required(steps: int) -> float:
            return self._required(image_size=_file(steps), one_size=False)

        most = self._largest(required, _SMALLEST_STEPS, high, power=2)
        if most is None:
            return ''
        if facts.size_basis == 'assumed':
            instead = 'mmfit assumed an image size of 2 megapixels (set --image-size)'
        else:
            instead = '--image-size allows any shape up to {}x{}'.format(*largest)
        limit = 'even files of' if fits and most == high else 'files up to'
        return 'fits {} {}x{}; {}.'.format(limit, *_file(most), instead)

    def _one_shape(self, with_one_object: bool) -> str:
        """Images of one shape do not pad each other."""
        facts = self.estimator.data(self.config, self.phase)
        largest = facts.image_sizes[0]
        size = largest if facts.size_basis == 'bound' else _PHOTO
        for objects in (self.estimator.workload.objects, 1)[: 1 + with_one_object]:
            if self._required(image_size=size, one_size=True, objects=objects) <= self.card_mib:
                few = ' and few objects' * (objects != self.estimator.workload.objects)
                option = '--image-size {}{}x{}'.format(ONE_SIZE, *size)
                return f'fits if all files have one shape{few}, as with {option}.'
        return ''

    def _grows_with_files(self) -> bool:
        facts = self.estimator.data(self.config, self.phase)
        task = package_of(self.config).task
        if self.phase != 'train' and task.full_size_planes(self.config.tree.get('model') or {}):
            return True
        pixels = math.prod(self.step.input_shape[-2:])
        return pixels >= _UNSHRUNK * max(map(math.prod, facts.image_sizes))

    def _largest(
        self, required: Callable[[int], float], low: int, high: int, power: int = 1
    ) -> int | None:
        """About the largest value that fits, where memory grows about as the value to `power`."""
        need = lru_cache(maxsize=None)(required)
        if need(high) <= self.card_mib:
            return high
        if need(low) > self.card_mib:
            return None
        crept, batch = False, next(iter(self.step.input_shape), 1)
        for _ in range(min(_MOST_PROBES, math.ceil(_PROBED_IMAGES / batch))):
            if high <= max(low + 1, low * _CLOSE):
                break
            share = (self.card_mib - need(low)) / (need(high) - need(low))
            guess = int((low**power + share * (high**power - low**power)) ** (1 / power))
            # Another peak may hide the growth at first, or `high` may be too large to trace.
            if not share or (crept and guess > low * _CLOSE):
                guess = int(math.sqrt(guess * high))
            guess = min(max(guess, low + 1, math.floor(low * _CLOSE)), high - 1)
            crept = need(guess) <= self.card_mib
            low, high = (guess, high) if crept else (low, guess)
        return low

    def _required(self, **given: Any) -> float:
        workload = replace(self.estimator.workload, **given)
        try:
            return self.estimator.phase(self.config, self.phase, workload).required_mib
        except MMFitError:  # such as a crop that is larger than the file
            return math.inf


def _file(steps: int) -> tuple[int, int]:
    return _SIZE_STEP[0] * steps, _SIZE_STEP[1] * steps
