"""The extreme samples of one dataset and its pipelines, remembered across batch sizes."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

import numpy as np

from mmfit.errors import ModelError
from mmfit.job import DataFacts
from mmfit.tree import type_name, walk
from mmfit.worker.batches import stock
from mmfit.worker.batches.annotations import paint
from mmfit.worker.batches.building import build_pipeline
from mmfit.worker.batches.dice import Dice, loaded_dice
from mmfit.worker.batches.layout import texture
from mmfit.worker.batches.records import Files, make_record, synthetic_files
from mmfit.worker.batches.running import State
from mmfit.worker.batches.search import WRAP, Search
from mmfit.worker.batches.sources import orientation_groups, source_sizes
from mmfit.worker.batches.task import Task

REMEMBERED = 6
# The keys of a dataset that change what its pipeline is given.
DATASET_KEYS = (
    'type',
    'img_suffix',
    'seg_map_suffix',
    'proposal_file',
    'return_classes',
    'caption_prompt',
    'metainfo',
)


@dataclass(frozen=True)
class Feed:
    """A dataset and the pipelines that its samples pass, innermost first."""

    dataset: dict[str, Any]
    pipelines: tuple[Any, ...]

    @property
    def key(self) -> str:
        return repr(([self.dataset.get(key) for key in DATASET_KEYS], self.pipelines))


@dataclass(frozen=True, eq=False)
class Candidate:
    """One result that a pipeline can give."""

    shape: tuple[int, int]  # height, width
    source: tuple[int, int]  # width, height
    objects: int
    extremes: Extremes
    trail: Any

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def original(self) -> int:
        return self.source[0] * self.source[1]


class Extremes:
    def __init__(self, feed: Feed, task: Task, facts: DataFacts, grouped: bool) -> None:
        self.feed, self.task, self.facts = feed, task, facts
        self.assumptions: list[str] = []
        self.warnings: list[str] = []
        self._samples: dict[Candidate, Any] = {}
        with self._workbench() as (dice, files):
            self._steps = self._build()
            self._search = Search(task, dice, self.warnings)
            sizes = source_sizes(facts, feed.pipelines, self._shrinkable())
            groups = orientation_groups(sizes) if grouped else {'any': sizes}
            self.groups = {name: self._candidates(some, files) for name, some in groups.items()}

    def sample(self, candidate: Candidate) -> Any:
        """The packed sample, still with the objects that it carried. Copy it before any change."""
        if candidate not in self._samples:
            with self._workbench() as (self._search.dice, files):
                start = self._start(candidate.source, files)
                end = State(None, candidate.source, candidate.objects, trail=candidate.trail)
                sample = self._search.finish(end, start)
                if not isinstance(sample, dict):
                    raise ModelError(
                        f'The {self.task.phase} pipeline ends with a {type(sample).__name__}, '
                        'not with a dict that holds the image.',
                        "End it with the package's own packing step.",
                    )
                paint(sample, self.task)
                self._samples[candidate] = sample
        return self._samples[candidate]

    @contextmanager
    def _workbench(self) -> Iterator[tuple[Dice, Files]]:
        with ExitStack() as stack:
            if not self.task.legacy:
                from mmengine.registry import DefaultScope

                if DefaultScope.get_current_instance() is None:
                    stack.enter_context(DefaultScope.overwrite_default_scope(self.task.package))
            files = stack.enter_context(synthetic_files(self.task.channels))
            yield stack.enter_context(loaded_dice()), files

    def _build(self) -> list[Any]:
        steps: list[Any] = []
        for index, pipeline in enumerate(self.feed.pipelines):
            steps += [WRAP] * bool(index) + build_pipeline(pipeline, self.task, self.assumptions)
        names = {type_name(node) for _, node in walk(self.feed.pipelines)}
        self._custom = any(step != WRAP and not stock.all_stock(step) for step in steps)
        self._reads_files = any(name.startswith('Load') and 'Image' in name for name in names) or (
            bool(steps) and not stock.is_stock(steps[0]) and not self.task.classifies
        )
        self._reads_files |= bool(steps) and type(steps[0]).__name__.startswith('Load')
        masks = any(
            node.get('with_mask') or type_name(node) in ('LoadPanopticAnnotations', 'CopyPaste')
            for _, node in walk(self.feed.pipelines)
        )
        # One object can stand for all unless a step may count them or write a prompt for them.
        # Masks are too large to carry by the hundred.
        carry_all = (self._custom or 'RandomSamplingNegPos' in names) and not masks
        self._carried = max(1, self.facts.objects) if carry_all else 1
        return steps

    def _shrinkable(self) -> bool:
        """Whether a small file of the same shape gives a classifier what a huge one would."""
        sizing = [
            step
            for step in self._steps
            if stock.stock_name(step) not in stock.LOADERS and not stock.is_neutral(step, True)
        ]
        return (
            self.task.classifies
            and bool(sizing)
            and stock.stock_name(sizing[0]) in (*stock.SIZE_SETTERS, 'ResizeEdge', 'Resize')
            and not getattr(sizing[0], 'scale_factor', None)
        )

    def _start(self, size: tuple[int, int], files: Files) -> State:
        real = self._custom and self._reads_files
        record = make_record(self.task, self.feed.dataset, size, self._carried, files, real)
        if not self._reads_files:  # CIFAR and its kind keep their images in memory
            shape = (size[1], size[0], self.task.channels)
            record['img'] = np.squeeze(texture(shape), 2) if shape[2] == 1 else texture(shape)
        detects = not self.task.classifies and self.task.package != 'mmseg'
        return State(record, size, max(1, self.facts.objects) if detects else 0)

    def _candidates(self, sizes: Sequence[tuple[int, int]], files: Files) -> list[Candidate]:
        ends = self._search.extremes(self._steps, [self._start(size, files) for size in sizes])
        return [Candidate(end.shape, end.source, end.objects, self, end.trail) for end in ends]


_remembered: dict[str, Extremes] = {}


def extremes_of(feed: Feed, task: Task, facts: DataFacts, grouped: bool) -> Extremes:
    key = repr((feed.key, task, facts.image_sizes, facts.objects, grouped))
    found = _remembered.pop(key, None) or Extremes(feed, task, facts, grouped)
    _remembered[key] = found
    while len(_remembered) > REMEMBERED:
        del _remembered[next(iter(_remembered))]
    return found
