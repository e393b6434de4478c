"""Stand in for a dataset: feed its pipelines the extreme file sizes, and remember the results."""

from __future__ import annotations

import inspect
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Iterator, Sequence

from mmfit.core.errors import ModelError
from mmfit.core.job import DataFacts
from mmfit.core.tree import Tree, type_name, walk
from mmfit.runtime.batches import stock
from mmfit.runtime.batches.frameworks import PhaseData
from mmfit.runtime.batches.images import MOST_CHANNELS, Files, paint, synthetic_files, texture
from mmfit.runtime.batches.own_data import own_loaders
from mmfit.runtime.batches.pipeline_search import WRAP, Partners, Search, State, is_custom
from mmfit.runtime.batches.random_draws import Progress, SteeredRandom, steered_random
from mmfit.runtime.batches.transforms import build_pipeline
from mmfit.tasks.base import Example, Size
from mmfit.tasks.samples import image_shape, images

REMEMBERED = 6  # datasets, so that a search for a batch size runs each pipeline once
SHRUNK_SHORT_EDGE = 512
VIDEO_STEPS = {'PackTrackInputs', 'PackReIDInputs'}


class NoSyntheticSamples(ModelError):
    """The pipeline wants more than mmfit can make up."""


@dataclass(frozen=True)
class Source:
    """A dataset and the pipelines that its samples pass, innermost first."""

    settings: Tree  # only those that change what a pipeline is given
    pipelines: tuple[list[Tree], ...]


class SyntheticDataset:
    """`groups` holds the extreme results, apart for files that never share a batch."""

    def __init__(
        self,
        source: Source,
        data: PhaseData,
        facts: DataFacts,
        grouped: bool,
        progress: Progress | None = None,
    ) -> None:
        self.source, self.data, self.facts = source, data, facts
        self.progress = progress
        self.assumptions: list[str] = []
        self.warnings: list[str] = []
        self._samples: dict[State, Any] = {}
        self._names = {type_name(node) for _, node in walk(source.pipelines)}
        if self._names & VIDEO_STEPS:
            raise NoSyntheticSamples(
                f'The {data.phase} pipeline reads video frames or groups of images.'
            )
        self._steps: list[Any] = []
        with self._sandbox():  # constructors may draw random numbers
            for index, pipeline in enumerate(source.pipelines):
                self._steps += [WRAP] * bool(index)
                pipeline = self._plainly_loading(pipeline) if data.plain_loaders else pipeline
                self._steps += build_pipeline(pipeline, data, self.assumptions, self.warnings)
        aspect = _filling_aspect((source.pipelines, {'scale': data.batch_scale}))
        between = () if data.lucky else (aspect, 1 / aspect, 1.0)
        sizes = _file_sizes(facts, between, self._shrinkable())
        groups = _orientation_groups(sizes) if grouped else {'any': sizes}
        try:
            self.groups = self._search(groups, thorough=False)
        except ModelError:  # a step may rely on what an earlier one, which was passed over, does
            try:
                self.groups = self._search(groups, thorough=True)
            except ModelError as error:
                raise NoSyntheticSamples(error.cause) from error
        self.warnings += self._searcher.warnings

    def sample(self, candidate: State) -> Any:
        """The packed sample, still with the objects that it carried. Copy it before any change."""
        if candidate not in self._samples:
            with self._sandbox() as (self._searcher.steered, files):
                start = self._start(candidate.file_size, files)
                sample = self._searcher.finish(candidate.trail, start)
            if not isinstance(sample, dict) or image_shape(sample) == (0, 0):
                raise NoSyntheticSamples(
                    f'The {self.data.phase} pipeline ends with no image in `img` or `inputs`.'
                )
            is_short = self.data.channels > MOST_CHANNELS and next(images(sample)).shape[0] == 3
            if is_short and any(own_loaders(each, self.data) for each in self.source.pipelines):
                raise NoSyntheticSamples(
                    f'A synthetic file cannot hold {self.data.channels} channels for its loader.'
                )
            paint(sample, self.data.pipeline_normalizes)
            self.data.task.fill_maps(sample, self.data.labels)
            self._samples[candidate] = sample
        return self._samples[candidate]

    def drawn(self, count: int) -> list[State]:
        """What training itself would make of the first file, the smallest result first."""
        file = next(iter(self.groups.values()))[0].file_size
        with self._sandbox() as (self._searcher.steered, files):
            start = self._start(file, files)
            ends = [self._searcher.draw(self._steps, start, seed) for seed in range(count)]
        return sorted(filter(None, ends), key=lambda state: state.area)

    def _plainly_loading(self, pipeline: list[Tree]) -> list[Tree]:
        """With stock loaders in the place of the user's, the first of which loads the image."""
        steps = list(pipeline)
        for position in own_loaders(steps, self.data):
            name = type_name(steps[position])
            if position == 0:
                as_floats = bool(steps[0].get('to_float32'))
                steps[0] = dict(type='LoadImageFromFile', color_type='unchanged')
                steps[0]['to_float32'] = as_floats
                outcome = f'an image of {self.data.channels} channels, as the model takes'
            elif 'Annotation' in name:
                options = {
                    key: on for key, on in steps[position].items() if key.startswith('with_')
                }
                steps[position], outcome = {**options, 'type': 'LoadAnnotations'}, 'plain labels'
            else:
                continue
            self.warnings.append(
                f'The pipeline step {name} needs the real files, and was not run: it is taken to '
                f'load {outcome}. Run mmfit where the dataset is, so that real samples are used.'
            )
        return steps

    @property
    def _custom(self) -> list[Any]:
        return list(filter(is_custom, self._steps))

    @contextmanager
    def _sandbox(self) -> Iterator[tuple[SteeredRandom, Files]]:
        """Synthetic files and steered random draws, for as long as transforms run."""
        modules = list(filter(None, map(inspect.getmodule, stock.nested(self._custom))))
        synthetic = synthetic_files(self.data.channels, textured=bool(self._custom))
        steering = steered_random(modules, self.progress)
        with self.data.scope(), synthetic as files, steering as steered:
            yield steered, files
        for step in stock.nested(self._steps):
            if isinstance(getattr(step, 'results_cache', None), list):
                step.results_cache.clear()

    def _search(self, groups: dict[str, list[Size]], thorough: bool) -> dict[str, list[State]]:
        with self._sandbox() as (steered, files):
            self._searcher = Search(self.data.phase, steered, thorough)
            return {
                name: self._searcher.extremes(self._steps, [self._start(s, files) for s in sizes])
                for name, sizes in groups.items()
            }

    def _shrinkable(self) -> bool:
        """Whether a small file of the same shape gives a classifier what a huge one would."""
        task = self.data.task
        steps = [step for step in self._steps if stock.stock_name(step) not in stock.LOADERS]
        sizing = [step for step in steps if not stock.is_neutral(step, task)]
        if not (task.crops_to_one_size and sizing) or getattr(sizing[0], 'scale_factor', None):
            return False
        return stock.sets_size(sizing[0]) or stock.stock_name(sizing[0]) in ('Resize', 'ResizeEdge')

    def _start(self, size: Size, files: Files) -> State:
        data, settings, objects = self.data, self.source.settings, max(1, self.facts.objects)
        custom_loader = any('Load' in type(step).__name__ for step in self._custom)
        real = custom_loader or any(map(is_custom, self._steps[:1]))
        image = files.write('image', size, settings.get('img_suffix'), real)
        label_map = files.write('map', size, settings.get('seg_map_suffix'), real)
        example = Example(settings, image, label_map, size, self._carried(), data.labels)
        record = data.record(replace(example, pipelines=self.source.pipelines))
        stock_names = map(stock.stock_name, stock.nested(self._steps))
        if not (custom_loader or 'LoadImageFromFile' in stock_names):
            # CIFAR and its kind keep their images in memory.
            grey = data.channels == 1 or 'MNIST' in type_name(settings)
            channels = () if grey else (data.channels,)
            record['img'] = texture((size[1], size[0], *channels))
        if any(hasattr(step, 'pre_transform') for step in stock.nested(self._steps)):
            # Mixing transforms in the manner of mmyolo fetch and load their own partners.
            record['dataset'] = Partners(State(data.task, dict(record), size, objects))
        return State(data.task, record, size, objects if data.task.counts_objects else 0)

    def _carried(self) -> int:
        """One object stands for all, unless a step may count them or write a prompt for them."""
        masks = self._names & {'LoadPanopticAnnotations', 'CopyPaste'} or any(
            node.get('with_mask') for _, node in walk(self.source.pipelines)
        )
        counted = self._custom or 'RandomSamplingNegPos' in self._names
        return max(1, self.facts.objects) if counted and not masks else 1  # masks are too large


_remembered: dict[str, SyntheticDataset] = {}


def synthetic_dataset(
    source: Source, data: PhaseData, facts: DataFacts, grouped: bool, progress: Progress | None
) -> SyntheticDataset:
    key = repr((source, data, facts.image_sizes, facts.objects, grouped))
    found = _remembered.pop(key, None) or SyntheticDataset(source, data, facts, grouped, progress)
    found.progress = progress  # a remembered dataset may have more samples to make
    _remembered[key] = found
    if len(_remembered) > REMEMBERED:
        del _remembered[next(iter(_remembered))]
    return found


def forget_synthetic() -> None:
    _remembered.clear()


def _file_sizes(facts: DataFacts, between: Sequence[float], shrink: bool) -> list[Size]:
    """The dataset's extremes, and files of those aspect ratios that lie `between` them."""
    sizes = [(int(width), int(height)) for width, height in facts.image_sizes]
    aspects = [width / height for width, height in sizes]
    for aspect in between:
        if min(aspects) < aspect < max(aspects):
            # No larger than a file that exists, since some pipelines never resize.
            height = max(min(h, w / aspect) for w, h in sizes)
            sizes.append((max(1, int(height * aspect + 0.5)), max(1, int(height))))
    if shrink:
        factors = [min(1.0, SHRUNK_SHORT_EDGE / min(size)) for size in sizes]
        sizes = [(round(w * k), round(h * k)) for (w, h), k in zip(sizes, factors)]
    return list(dict.fromkeys(sizes))


def _orientation_groups(sizes: Sequence[Size]) -> dict[str, list[Size]]:
    """As the samplers group them. A square stands for the nearly square files of both groups."""
    groups = {
        'landscape': [size for size in sizes if size[0] >= size[1]],
        'portrait': [size for size in sizes if size[0] <= size[1]],
    }
    oblong = {name: some for name, some in groups.items() if any(w != h for w, h in some)}
    return oblong or {'landscape': list(sizes)}


def _filling_aspect(pipelines: object) -> float:
    """The aspect ratio of the files that a resize to the largest scale makes largest."""
    pairs: list[Any] = [(1, 1)]
    for _, node in walk(pipelines):
        for key in ('scale', 'scales', 'img_scale'):
            value = node.get(key)
            if isinstance(value, (list, tuple)):
                pairs += [pair for pair in (value, *value) if _is_size(pair)]
    # The scales of a resize that a crop follows are often loose limits, such as (400, 4200).
    best = max(pairs, key=lambda pair: (min(pair), max(pair)))
    return max(best) / min(best)


def _is_size(value: Any) -> bool:
    is_pair = isinstance(value, (list, tuple)) and len(value) == 2
    return is_pair and all(isinstance(edge, int) and edge > 0 for edge in value)
