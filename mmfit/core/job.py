"""What mmfit is asked about: a config, the machine it should run on and the data it will see."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Iterable, Literal, Tuple

from mmfit.core.brief import Brief
from mmfit.core.tree import Edit, Tree, apply_edits

Generation = Literal['mmcv1', 'mmengine']
Phase = Literal['train', 'val', 'test']
PHASE_NAMES = {'train': 'training', 'val': 'validation', 'test': 'testing'}
ONE_SIZE = 'all:'  # before an image size: it is that of every file
# To 1. The first fills the long edge of every stock resize, and the second is where a bound ends.
_ELONGATIONS = (4, 16)
_ASSUMED_MEAN_SHARE = 1 / 5  # of the most objects in an image; COCO has 1/13, and VOC 1/20
Basis = Literal['known', 'bound', 'assumed']  # `bound` is the user's word for the largest only
Histogram = Tuple[Tuple[int, int], ...]  # so many objects, in so many images


@dataclass(frozen=True, repr=False)
class LoadedConfig(Brief):
    """A config with its bases merged and `--cfg-options` applied."""

    _in_repr = 'path package generation'
    _in_notebook = 'files warnings'

    tree: Tree
    package: str  # the `name` of its record in mmfit.packages
    generation: Generation
    path: Path | None = None  # None for a Config object or one recovered from a log
    files: tuple[Path, ...] = ()  # the file itself, then every base, nearest first
    style: str = 'python'  # python, lazy (read_base), yaml or json
    not_inheritable: str = ''  # why the framework cannot use the file as a base, if so
    overrides: tuple[Edit, ...] = ()  # what --cfg-options changed; already in `tree`
    warnings: tuple[str, ...] = ()
    package_path: str = ''  # set when the user named the config as package::folder/name.py
    file_tree: Tree | None = None  # the tree before --cfg-options; None when there were none

    @property
    def for_worker(self) -> tuple[Tree, str, Generation]:
        """What a question carries as `config`. The worker makes a `LoadedConfig` of it again."""
        return self.tree, self.package, self.generation

    def edited(self, edits: Iterable[Edit]) -> LoadedConfig:
        return replace(self, tree=apply_edits(self.tree, edits))


@dataclass(frozen=True)
class PeakRates:
    """As a card's maker states them."""

    tflops: float  # in float32
    tensor_tflops: float  # in float16 with float32 sums, dense; 0 without tensor cores
    gb_per_s: float


@dataclass(frozen=True)
class Card:
    """A GPU model, or a bare amount of memory when `capability` is None."""

    name: str
    memory_mib: int  # usable, as torch reports `total_memory`
    capability: tuple[int, int] | None = None
    key: str = ''  # what to pass to --gpu
    rates: PeakRates | None = field(default=None, compare=False)  # a header does not keep them


def is_card_file(key: str) -> bool:
    return key.lower().endswith(('.yaml', '.yml'))


@dataclass(frozen=True)
class Target:
    card: Card | None = None
    gpus: int = 1
    torch: tuple[int, int] | None = None  # the training torch; None takes the stack's default
    host_memory_mib: int | None = None
    cuda: tuple[int, int] | None = None  # that the training torch was built for, where known
    context_mib: int | None = None  # as `mmfit measure` found it for this card and torch

    @property
    def loads_every_kernel(self) -> bool:
        """Loading a kernel only when it is first used came with torch 1.13, and needs CUDA 11.7."""
        return (self.torch or (1, 13)) < (1, 13) or (self.cuda or (11, 7)) < (11, 7)

    @property
    def torch_build(self) -> str:
        """As `--torch` takes it: 1.13 or 1.13+cu116."""
        build = '+cu{}{}'.format(*self.cuda) if self.cuda else ''
        return '{}.{}'.format(*self.torch) + build if self.torch else ''


@dataclass(frozen=True)
class RecordedDataset:
    """What an earlier fit read from one dataset, for machines that do not have it."""

    phase: Phase
    name: str  # of its annotation file or image folder, without the folders above
    sizes: tuple[tuple[int, int], ...] = ()
    objects: int | None = None
    images: int | None = None
    annotations: int | None = None
    annotation_bytes: int | None = None
    folder: str = ''  # a digest of the folders above, unless each machine has its own
    mean_pixels: int | None = None
    sampled: bool = False  # `sizes` are those of some of its files
    # As in `data.survey.Survey`. They hold only for the image filter whose digest is `filter`.
    wide: tuple[int, ...] = ()
    tall: tuple[int, ...] = ()
    exact: bool = False
    filter: str = ''
    surveyed: bool = False  # the fit was made from real samples
    settings: str = ''  # where they gave the figures: a digest of the words that say what is read


@dataclass(frozen=True)
class Workload:
    """The user's overrides of what would be read from the dataset, and their fork's modules."""

    image_size: tuple[int, int] | None = None  # width, height; a bound, either way up
    objects: int | None = None
    imports: tuple[str, ...] = ()
    recorded: tuple[RecordedDataset, ...] = ()  # from a fitted config's header
    one_size: bool = False  # every file has exactly `image_size`
    builds_datasets: bool = True  # false for a config from a log, whose data is not trusted
    test: bool = False  # the job is tools/test.py, not training
    tta: bool = False  # with test-time augmentation

    @property
    def evaluated(self) -> Phase:
        """The phase that the levers for validation relieve."""
        return 'test' if self.test else 'val'

    @property
    def image_size_word(self) -> str | None:
        """As --image-size takes it."""
        if self.image_size is None:
            return None
        return ONE_SIZE * self.one_size + '{}x{}'.format(*self.image_size)

    @property
    def extreme_sizes(self) -> tuple[tuple[int, int], ...]:
        """The extremes among the files that `image_size` allows."""
        bound = self.image_size
        if bound is None or self.one_size:
            return (bound,) if bound else ()
        long = max(bound)
        sizes = (bound, *((long, min(*bound, -(-long // times))) for times in _ELONGATIONS))
        return tuple(dict.fromkeys(turned for size in sizes for turned in (size, size[::-1])))


@dataclass(frozen=True)
class DataFacts:
    """The extremes of one phase's dataset."""

    # (width, height) of the files that could be the worst: the largest, the widest, the
    # tallest and the most elongated each way. Never empty.
    image_sizes: tuple[tuple[int, int], ...]
    objects: int  # most in one image
    source: str  # a sentence for the report that says where the figures came from
    images: int | None = None
    annotations: int | None = None
    annotation_bytes: int | None = None
    size_basis: Basis = 'known'
    objects_basis: Basis = 'known'
    # One for each set of images that can fill a batch alone, such as a dataset's tall ones. Empty
    # unless every dataset's files were counted. Counts may be rounded up, never beyond `objects`.
    object_counts: tuple[Histogram, ...] = ()
    # The images that the sampler is given, where no filter or wrapper leaves that in doubt.
    wide_and_tall: tuple[int, int] | None = None
    mean_pixels: int | None = None  # of the files
    run_samples: int | None = None  # that all ranks draw in the whole run, rounded up
    recorded_mean: float = 0  # objects an image, of an earlier dataset that this one may be
    size_is_given: bool = False  # by --image-size
    may_build: bool = False  # the real dataset, where synthetic samples cannot stand for it
    is_surveyed: bool = False  # these are what its real samples showed
    is_recalled: bool = False  # these are what a fit from real samples recorded

    @property
    def mean_objects(self) -> float | None:
        """In an image, where that is known."""
        if self.objects_basis != 'known' or not (self.images and self.annotations):
            return None
        counts = [pair for histogram in self.object_counts for pair in histogram]
        images = sum(images for _, images in counts)
        kept = sum(objects * images for objects, images in counts) / images if images else math.inf
        return min(self.annotations / self.images, kept, self.objects)

    @property
    def mild_objects(self) -> int:
        """In the ordinary images of a mild batch."""
        return max(1, int(self.mean_objects or 1))

    @property
    def likely_mean_objects(self) -> float:
        return self.mean_objects or max(_ASSUMED_MEAN_SHARE * self.objects, self.recorded_mean)


@dataclass(frozen=True)
class Settings:
    """What a config means for one step, in words that both generations share."""

    train_batch: int  # per GPU
    val_batch: int | None  # None without validation
    accumulation: int = 1
    amp: str | None = None  # float16 or bfloat16
    val_amp: bool = False
    train_workers: int = 0
    val_workers: int = 0
    persistent_workers: bool = False
    prefetch_factor: int = 2
    pin_memory: bool = False
    grad_clip: Tree | None = None
    find_unused_parameters: bool = False
    cudnn_benchmark: bool = False
    bucket_view: bool = False  # under DDP, the gradients are views of its buckets
    tests: bool = False  # the model takes its test step in place of its validation step
    tta_model: Tree | None = None  # that wraps it for this
