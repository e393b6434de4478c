"""The extreme samples of one dataset and its pipelines, remembered across batch sizes."""

from __future__ import annotations

import inspect
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

from mmfit.core.errors import ModelError
from mmfit.core.job import DataFacts
from mmfit.core.tree import type_name, walk
from mmfit.runtime.batches import stock
from mmfit.runtime.batches.annotations import paint
from mmfit.runtime.batches.building import Notes, build_pipeline
from mmfit.runtime.batches.dice import Dice, loaded_dice
from mmfit.runtime.batches.layout import texture
from mmfit.runtime.batches.records import Files, make_record, synthetic_files
from mmfit.runtime.batches.running import Move, Partners, State
from mmfit.runtime.batches.samples import image_shape
from mmfit.runtime.batches.search import WRAP, Search
from mmfit.runtime.batches.sources import Size, orientation_groups, source_sizes
from mmfit.runtime.batches.task import Task

REMEMBERED = 6
VIDEO_STEPS = {'PackTrackInputs', 'PackReIDInputs'}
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
    trail: tuple[Move, ...]

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def original(self) -> int:
        return self.source[0] * self.source[1]


class Extremes:
    def __init__(self, feed: Feed, task: Task, facts: DataFacts, grouped: bool) -> None:
        self.feed, self.task, self.facts = feed, task, facts
        notes = Notes()
        self._samples: dict[Candidate, Any] = {}
        self._names = {type_name(node) for _, node in walk(feed.pipelines)}
        if self._names & VIDEO_STEPS:
            raise ModelError(
                f'The {task.phase} pipeline reads video frames or groups of images.',
                'mmfit estimates detectors, segmentors and classifiers of single images. '
                "For a tracker, estimate its detector's config.",
            )
        self._steps: list[Any] = []
        with self._workbench():  # constructors may draw random numbers
            for index, pipeline in enumerate(feed.pipelines):
                self._steps += [WRAP] * bool(index)
                self._steps += build_pipeline(pipeline, task, notes)
        sizes = source_sizes(
            facts, (feed.pipelines, {'scale': task.batch_scale}), self._shrinkable()
        )
        groups = orientation_groups(sizes) if grouped else {'any': sizes}
        try:
            self.groups = self._search(groups, thorough=False)
        except ModelError:  # a step may rely on what an earlier one, which was passed over, does
            self.groups = self._search(groups, thorough=True)
        self.assumptions = notes.assumptions
        self.warnings = notes.warnings + self._searcher.warnings

    def sample(self, candidate: Candidate) -> Any:
        """The packed sample, still with the objects that it carried. Copy it before any change."""
        if candidate not in self._samples:
            with self._workbench() as (self._searcher.dice, files):
                sample = self._searcher.finish(
                    candidate.trail, self._start(candidate.source, files)
                )
            if not isinstance(sample, dict) or image_shape(sample) == (0, 0):
                raise ModelError(
                    f'The {self.task.phase} pipeline ends with no image in `img` or `inputs`.',
                    "End it with the package's own packing step.",
                )
            paint(sample, self.task)
            self._samples[candidate] = sample
        return self._samples[candidate]

    @property
    def _custom(self) -> list[Any]:
        return [step for step in self._steps if step is not WRAP and not stock.all_stock(step)]

    @contextmanager
    def _workbench(self) -> Iterator[tuple[Dice, Files]]:
        modules = filter(None, map(inspect.getmodule, stock.nested(self._custom)))
        with ExitStack() as stack:
            if not self.task.legacy:
                from mmengine.registry import DefaultScope

                if DefaultScope.get_current_instance() is None:
                    stack.enter_context(DefaultScope.overwrite_default_scope(self.task.package))
            files = stack.enter_context(synthetic_files(self.task.channels))
            files.textured = bool(self._custom)
            yield stack.enter_context(loaded_dice(list(modules))), files
        for step in stock.nested(self._steps):
            if isinstance(getattr(step, 'results_cache', None), list):
                step.results_cache.clear()

    def _search(self, groups: dict[str, list[Size]], thorough: bool) -> dict[str, list[Candidate]]:
        with self._workbench() as (dice, files):
            self._searcher = Search(self.task, dice, thorough)
            found = {}
            for name, sizes in groups.items():
                ends = self._searcher.extremes(self._steps, [self._start(s, files) for s in sizes])
                found[name] = [Candidate(e.shape, e.source, e.objects, self, e.trail) for e in ends]
            return found

    def _shrinkable(self) -> bool:
        """Whether a small file of the same shape gives a classifier what a huge one would."""
        sizing = [
            step
            for step in self._steps
            if stock.stock_name(step) not in stock.LOADERS and not stock.is_neutral(step, True)
        ]
        if not (self.task.classifies and sizing) or getattr(sizing[0], 'scale_factor', None):
            return False
        return stock.sets_size(sizing[0]) or stock.stock_name(sizing[0]) in ('Resize', 'ResizeEdge')

    def _start(self, size: Size, files: Files) -> State:
        task, objects = self.task, max(1, self.facts.objects)
        readers = [step for step in self._custom if _may_read_files(step, self._steps)]
        record = make_record(task, self.feed.dataset, size, self._carried(), files, bool(readers))
        if 'LoadImageFromFile' not in map(stock.stock_name, stock.nested(self._steps)) and not any(
            'Load' in type(step).__name__ for step in readers
        ):
            # CIFAR and its kind keep their images in memory.
            grey = task.channels == 1 or 'MNIST' in type_name(self.feed.dataset)
            channels = () if grey else (task.channels,)
            record['img'] = texture((size[1], size[0], *channels))
        if any(hasattr(step, 'pre_transform') for step in self._custom):
            # Mixing transforms in the manner of mmyolo fetch and load their own partners.
            record['dataset'] = Partners(State(dict(record), size, objects))
        return State(record, size, objects if task.detects else 0)

    def _carried(self) -> int:
        """One object stands for all, unless a step may count them or write a prompt for them."""
        masks = self._names & {'LoadPanopticAnnotations', 'CopyPaste'} or any(
            node.get('with_mask') for _, node in walk(self.feed.pipelines)
        )
        counted = self._custom or 'RandomSamplingNegPos' in self._names
        return max(1, self.facts.objects) if counted and not masks else 1  # masks are too large


def _may_read_files(step: Any, steps: Sequence[Any]) -> bool:
    return step is steps[0] or 'Load' in type(step).__name__


_remembered: dict[str, Extremes] = {}


def extremes_of(feed: Feed, task: Task, facts: DataFacts, grouped: bool) -> Extremes:
    key = repr((feed.key, task, facts.image_sizes, facts.objects, grouped))
    found = _remembered.pop(key, None) or Extremes(feed, task, facts, grouped)
    _remembered[key] = found
    while len(_remembered) > REMEMBERED:
        # Its candidates refer back to it, so the pixels would wait for the garbage collector.
        _remembered.pop(next(iter(_remembered)))._samples.clear()
    return found
