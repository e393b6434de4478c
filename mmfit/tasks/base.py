"""What the rest of mmfit may ask about a task."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Mapping, Sequence, Tuple

from mmfit.core.job import Phase
from mmfit.core.tree import Tree, walk

Size = Tuple[int, int]  # width, height


@dataclass(frozen=True)
class Labels:
    """The ground truth that a model's config calls for."""

    classes: int  # of objects, or of whole images
    in_map: tuple[int, ...] = ()  # the classes in one semantic map
    assumption: str = ''  # to tell the user, where training memory grows with `in_map`
    multi_label: bool = False
    subtasks: tuple[str, ...] = ()  # heads of a multi-task classifier
    mask_per_class: bool = False  # the loss makes a mask of each class in a map


@dataclass(frozen=True)
class Example:
    """One synthetic item of a dataset."""

    dataset: Tree
    image: str  # path
    label_map: str  # path
    size: Size
    objects: int
    labels: Labels
    pipelines: Sequence[Sequence[Tree]] = ()  # that it is about to pass


class Task:
    # "Objects" are whatever one image's ground truth has several of.
    assumed_objects = 1  # in one image, where the dataset is not on disk
    counts_objects = False  # annotation files say how many each image has
    samples_objects = False  # an epoch has one sample for each object, not for each image
    gathers_batches = False  # the model collects tensors from every GPU
    enlarges_results = False  # validation brings masks or maps to the size of the image file
    crops_to_one_size = False  # so the sizes of the files bear only on host RAM
    groups_by_aspect = False  # its training samplers can keep wide and tall images apart
    quick_batch = 256  # up to this, a batch takes only seconds to trace
    neutral_transforms: tuple[str, ...] = ()  # that keep the size here, but not in every task
    renamed_transforms: Mapping[str, str] = {}  # in mmengine's release candidates, and since
    # Host RAM, fitted to tools/benchmarks/host_memory.py.
    samples_per_page = 12.0  # that have a Python object on one page of an unpacked dataset
    evaluation_bytes_per_image = 0

    def for_config(self, tree: Tree) -> Task:
        """Where a package trains several kinds of model, the task of this config."""
        return self

    def full_size_planes(self, model: Tree) -> int:
        """How many float planes of the file's size the stock heads make for one image."""
        return 0

    def pads_samples(self, model: Tree, phase: Phase) -> bool:
        """Whether samples of different sizes can share a batch."""
        return False

    def labels(self, model: Tree, objects: int) -> Labels:
        """`objects` is the most that one image has, or 0 where that is unknown."""
        raise NotImplementedError

    def engine_record(self, example: Example, class_names: Callable[[], Sequence[str]]) -> Tree:
        """What an mmengine dataset gives its pipeline. `class_names` asks the dataset's class."""
        raise NotImplementedError

    def mmcv1_record(self, example: Example) -> Tree:
        """What an mmcv 1.x dataset gives its pipeline."""
        raise NotImplementedError

    def carried_objects(self, results: Any) -> int | None:
        """How many objects a sample holds on its way through a pipeline, if it has a list."""
        return None

    def protect_objects(self, results: Tree) -> None:
        """Change the objects so that the next transform cannot lose one by chance."""

    def fill_maps(self, sample: Tree, labels: Labels) -> None:
        """Draw `labels.in_map` on the semantic maps of a packed sample."""

    def fill_objects(self, sample: Tree, objects: int, labels: Labels, phase: Phase) -> bool:
        """Give a packed sample this many objects. False where it has no known field for them."""
        return False


def declared_counts(model: Tree | None, key: str, *skipped: str) -> list[int]:
    """Every whole number named `key`, except under parts whose names begin with `skipped`."""
    return [
        node[key]
        for path, node in walk(model)
        if isinstance(node.get(key), int)
        and not any(str(part).startswith(skipped) for part in path)
    ]
