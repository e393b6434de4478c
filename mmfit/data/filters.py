"""Which of its images a detector's training dataset hands to the sampler, and how often."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterable

from mmfit.config import Dialect
from mmfit.core.tree import KeyPath, Tree, lookup, type_name
from mmfit.tasks.base import Size, declared_counts

COCO_CLASSES = frozenset(
    name.replace('_', ' ')
    for name in """person bicycle car motorcycle airplane bus train truck boat traffic_light
    fire_hydrant stop_sign parking_meter bench bird cat dog horse sheep cow elephant bear zebra
    giraffe backpack umbrella handbag tie suitcase frisbee skis snowboard sports_ball kite
    baseball_bat baseball_glove skateboard surfboard tennis_racket bottle wine_glass cup fork knife
    spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch
    potted_plant bed dining_table toilet tv laptop mouse remote keyboard cell_phone microwave oven
    toaster sink refrigerator book clock vase scissors teddy_bear hair_drier
    toothbrush""".split()  # noqa: SIM905
)
_VOC_CLASSES = frozenset(
    """aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike
    person pottedplant sheep sofa train tvmonitor""".split()  # noqa: SIM905
)
# The datasets whose filter is followed here, with their default classes.
_FOLLOWED = {
    **dict.fromkeys(('CocoDataset', 'YOLOv5CocoDataset'), COCO_CLASSES),
    **dict.fromkeys(('VOCDataset', 'YOLOv5VOCDataset'), _VOC_CLASSES),
    'XMLDataset': frozenset(),
}
_PLAIN_WRAPPERS = ('ConcatDataset', 'MultiImageMixDataset')


@dataclass(frozen=True)
class ImageFilter:
    drops_empty: bool
    min_size: int
    classes: tuple[str, ...] | None  # objects of others are not loaded; None takes any
    square_is_wide: bool
    exact: bool  # or else the dataset may keep other images than these

    def trained(self, objects: int, labels: Iterable[str] | None) -> int:
        """How many of an image's objects, with these `labels`, the dataset loads."""
        if self.classes is None or labels is None:
            return objects
        labels = list(labels)
        kept = sum(label in self.classes for label in labels)
        # A panoptic annotation has many objects, and a file may list fewer labels than those.
        return kept if len(labels) == objects or not kept else objects

    def keeps(self, size: Size, objects: int) -> bool:
        return min(size) >= self.min_size and not (self.drops_empty and not objects)

    def is_wide(self, size: Size) -> bool:
        width, height = size
        return width > height or (width == height and self.square_is_wide)


def image_filter(dataset: Tree, dialect: Dialect) -> ImageFilter | None:
    """None where the dataset picks images in a way that could favour the crowded ones."""
    options = dialect.filter_options(dataset)
    if options is None or dataset.get('test_mode'):
        return None
    drops_empty, min_size, declared = options
    if not isinstance(min_size, int):
        return None
    default = _FOLLOWED.get(type_name(dataset))
    classes = None if default is None else _classes(declared, default, dialect.tree.get('model'))
    exact = default is not None and (classes is not None or not drops_empty)
    # In doubt the empty images are left out, which can only make a crowded batch likelier.
    drops_empty = bool(drops_empty) or not exact
    return ImageFilter(drops_empty, min_size, classes, dialect.square_is_wide, exact)


def _classes(declared: Any, default: frozenset[str], model: Tree | None) -> tuple[str, ...] | None:
    if declared is None:
        # People edit the names in the package's source, and then the model has another count.
        is_unedited = len(default) in declared_counts(model, 'num_classes')
        return tuple(sorted(default)) if default and is_unedited else None
    is_names = isinstance(declared, (list, tuple)) and all(isinstance(it, str) for it in declared)
    return tuple(sorted(declared)) if is_names and declared else None


def repeats(tree: Tree, root: KeyPath, dataset: KeyPath) -> int | None:
    """How often an epoch holds each image of `dataset`. None under a wrapper that resamples."""
    times = 1
    for depth in range(len(root), len(dataset)):
        wrapper = lookup(tree, *dataset[:depth])
        kind = type_name(wrapper)
        if kind == 'RepeatDataset' and isinstance(wrapper.get('times'), int):
            times *= max(wrapper['times'], 0)
        elif isinstance(wrapper, dict) and kind not in _PLAIN_WRAPPERS:
            return None
    return times
