"""Make a bounded number of real samples, steered to the costly ones, and keep the extremes."""

from __future__ import annotations

import heapq
import inspect
import pickle
import random
import time
from typing import Any, Callable, Sequence

import numpy as np

from mmfit.runtime.batches import stock
from mmfit.runtime.batches.random_draws import (
    HIGH,
    LOW,
    MIDDLE,
    Progress,
    Script,
    steered_random,
)
from mmfit.runtime.batches.real.extremes import (
    Item,
    Ranking,
    holds,
    leaves,
    part_ranges,
    record_of,
    spread,
)
from mmfit.runtime.batches.real.measures import Sample, measured

MOST_ITEMS = 40  # that are made as training would make them
MOST_STEERED = 40  # further samples, with their random draws steered
MOST_SECONDS = 20.0  # for each of the two
_LEAST_OF_A_PART = 2  # whatever the time
_MOST_CHOICES = 12  # of one draw that are each tried; beyond this only its ends are
_CROWDED = 8  # samples that are kept for their objects
_GIVE_UP_AFTER = 4  # failures before any success

_EXTREMES: tuple[Callable[[Sample], Any], ...] = (
    lambda it: it.cost,
    lambda it: (it.height, it.cost),
    lambda it: (it.width, it.cost),
    lambda it: (it.file_area, it.cost),
)


class Survey:
    """`kept` holds the costliest samples of each part and group, `mildest` one of each part."""

    def __init__(self, dataset: Any, grouped: bool, ranking: Ranking) -> None:
        self.dataset, self.grouped, self.ranking = dataset, grouped, ranking
        self.on_disk: list[tuple[int, int]] = []  # sizes of the images, where nothing was ranked
        self.parts = part_ranges(dataset)
        self.kept: list[Sample] = []
        self.mildest: dict[int, Sample] = {}
        self.made = 0
        self.failures: list[tuple[int, Exception]] = []
        self.shapes: set[Any] = set()
        self.objects: set[int] = set()
        self.file_sizes: set[tuple[int, int]] = set()
        self._indices: dict[int, frozenset[tuple[int, int]]] = {}  # and the files that each named
        self._draws = False

    @property
    def is_complete(self) -> bool:
        """Whether every sample that the dataset can give was seen."""
        return self.saw_every_item and not self._draws

    @property
    def saw_every_item(self) -> bool:
        return len(self._indices) == len(self.dataset)

    @property
    def seen(self) -> list[Item]:
        """The ranked items of which a sample was made."""
        made = (it for it in self.ranking.items if it.is_sure and it.index in self._indices)
        return [it for it in made if _may_be_among(it, self._indices[it.index])]

    def run(self, steers: bool, progress: Progress) -> None:
        promising = list(dict.fromkeys(item.index for item in self.ranking.items))
        with steered_random(_modules(self.dataset), progress) as self._steered:
            costliest = self._as_training_would(promising)
            deadline = time.monotonic() + MOST_SECONDS
            for part, index in costliest.items() if steers and self._draws else ():
                last = self.made + max(MOST_STEERED // len(costliest), 8)
                others = [each for each in promising if each in self.parts[part] and each != index]
                self._steer(index, others, last, deadline)

    def _as_training_would(self, promising: Sequence[int]) -> dict[int, int]:
        """Returns the costliest index of each part."""
        share = max(MOST_ITEMS // len(self.parts), _LEAST_OF_A_PART)
        queues = []
        for indices in filter(None, self.parts):
            evenly = (indices[each] for each in spread(len(indices), share))
            first = [each for each in promising if each in indices][: share * 2 // 3]
            queues.append(list(dict.fromkeys([*first, *evenly]))[:share])
        best: dict[int, tuple[tuple[int, ...], int]] = {}
        deadline = time.monotonic() + MOST_SECONDS
        for turn in range(share):
            if turn >= _LEAST_OF_A_PART and time.monotonic() > deadline:
                break
            for queue in queues:
                if turn >= len(queue) and not self._draws:
                    continue
                index = queue[turn % len(queue)]
                sample = self._make(index, Script(rest=None, seed=turn))
                if sample is not None:
                    entry = sample.cost, index
                    best[sample.part] = max(best.get(sample.part, entry), entry)
                    mildest = self.mildest.get(sample.part, sample)
                    self.mildest[sample.part] = min(mildest, sample, key=lambda it: it.cost)
                elif not self.kept and len(self.failures) >= _GIVE_UP_AFTER:
                    raise self.failures[0][1]
        if len(best) < len(queues):
            raise self.failures[0][1]
        return {part: index for part, (_, index) in best.items()}

    def _steer(self, index: int, others: Sequence[int], last: int, deadline: float) -> None:
        """Change one draw at a time, keep what enlarges the sample, and try that on `others`."""

        def values(script: Script, item: int = index, reserved: int = 0) -> int:
            if self.made + reserved >= last or time.monotonic() > deadline:
                return -1
            sample = self._make(item, script)
            return sample.values if sample else -1

        tried = [(values(each), list(self._steered.draws), each) for each in (HIGH, LOW, MIDDLE)]
        most, draws, best = max(tried, key=lambda each: each[0])
        others, position = others[: MOST_STEERED // 8], 0
        while position < len(draws):
            count = draws[position] if 1 < draws[position] <= _MOST_CHOICES else 2
            before = (*best.first, *[best.rest or 0.0] * position)[:position]
            for end in {choice / (count - 1) for choice in range(count)} - {best.rest}:
                script = Script((*before, end), best.rest)
                size = values(script, reserved=len(others))
                if size > most:
                    most, draws, best = size, list(self._steered.draws), script
            position += 1
        for other in others:
            values(best, other)

    def _make(self, index: int, script: Script) -> Sample | None:
        self._steered.load(script)
        self._steered.begin(f'Making real sample {self.made + 1}')
        untouched = _random_state()
        try:
            packed = self.dataset[index]
            if packed is None:
                raise ValueError('the pipeline gave no sample')
        except Exception as error:
            if script.rest is None:  # steered draws may ask for what training never does
                self.failures.append((index, error))
            return None
        drew = _random_state() != untouched or self._steered.used_other_randomness()
        self._draws = self._draws or drew
        part = next(number for number, indices in enumerate(self.parts) if index in indices)
        sample = measured(packed, part, self._group(index))
        self.made += 1
        self._indices[index] = sample.file_sizes
        self.shapes.add(sample.shapes)
        self.objects.add(sample.objects)
        self.file_sizes |= sample.file_sizes or {sample.file_size}
        self._keep(sample)
        return sample

    def _group(self, index: int) -> int:
        if not self.grouped:
            return 0
        if hasattr(self.dataset, 'flag'):
            return int(self.dataset.flag[index])
        record = record_of(self.dataset, index)
        return int(record.get('width', 0) >= record.get('height', 0))

    def _keep(self, new: Sample) -> None:
        rivals = [it for it in self.kept if (it.part, it.group) == (new.part, new.group)]
        others = [it for it in self.kept if it not in rivals]
        rivals.append(new)
        crowded = heapq.nlargest(_CROWDED, rivals, key=lambda it: (it.objects, it.cost))
        best = [max(rivals, key=extreme) for extreme in _EXTREMES]
        self.kept = [*others, *dict.fromkeys([*best, *(it for it in crowded if it.objects)])]


def _may_be_among(item: Item, named: frozenset[tuple[int, int]]) -> bool:
    """A wrapper's index may have led to another file."""
    return not named or any(holds(size, item.size) for size in named)


def _random_state() -> Any:
    return random.getstate(), pickle.dumps(np.random.get_state())


def _modules(dataset: Any) -> list[Any]:
    """Those that may have imported a random function by its name."""
    datasets = [dataset, *leaves(dataset)]
    pipelines = [each.pipeline for each in datasets if hasattr(each, 'pipeline')]
    found = map(inspect.getmodule, [*datasets, *stock.nested(pipelines)])
    return list(dict.fromkeys(filter(None, found)))
