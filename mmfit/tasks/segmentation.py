"""A class for each pixel. The "objects" of an image are the classes in its label map."""

from __future__ import annotations

import math
from typing import Callable, Sequence

from mmfit.core.job import Phase
from mmfit.core.tree import Tree, lookup
from mmfit.tasks.base import Example, Labels, Task, declared_counts
from mmfit.tasks.samples import holds, parts

IGNORED_LABEL = 255
CLASSES_IN_ONE_MAP = 30  # where the dataset's facts do not say


class Segmentation(Task):
    assumed_objects = 20
    enlarges_results = True

    def full_size_planes(self, model: Tree) -> int:
        return max(declared_counts(model, 'num_classes'), default=0)

    def pads_samples(self, model: Tree, phase: Phase) -> bool:
        return phase == 'train' and not lookup(model, 'data_preprocessor', 'size')

    def labels(self, model: Tree, objects: int) -> Labels:
        # Auxiliary heads can count other things, such as edges.
        counts = declared_counts(lookup(model, 'decode_head'), 'num_classes')
        classes = max(1, min(counts or declared_counts(model, 'num_classes'), default=1))
        most = objects or CLASSES_IN_ONE_MAP
        in_map = spread_labels(classes, most)
        assumption = f'An image shows at most {len(in_map)} classes (set --objects).'
        per_class = bool(declared_counts(model, 'num_queries'))
        said = assumption if per_class and classes > most else ''
        return Labels(classes, in_map, said, mask_per_class=per_class)

    def engine_record(self, example: Example, class_names: Callable[[], Sequence[str]]) -> Tree:
        more = {'img_path2': example.image, 'depth_map_path': example.label_map, 'category_id': 0}
        return {**engine_files(example), **more, 'reduce_zero_label': False, 'seg_fields': []}

    def mmcv1_record(self, example: Example) -> Tree:
        return mmcv1_files(example)

    def fill_maps(self, sample: Tree, labels: Labels) -> None:
        draw_maps(sample, labels.in_map)


# Detectors load semantic maps too, for panoptic and semantic heads.


def engine_files(example: Example) -> Tree:
    paths = {'img_path': example.image, 'seg_map_path': example.label_map}
    return {**paths, 'label_map': None, 'sample_idx': 0}


def mmcv1_files(example: Example) -> Tree:
    image, (width, height) = example.image, example.size
    info = {'filename': image, 'file_name': image, 'id': 0, 'width': width, 'height': height}
    files = {'img_info': info, 'ann_info': {'seg_map': example.label_map}}
    return {**files, 'img_prefix': '', 'seg_prefix': '', 'seg_fields': []}


def spread_labels(classes: int, most: int) -> tuple[int, ...]:
    """Up to `most` labels from the whole range, so that both things and stuff are among them."""
    labels = [label for label in range(max(1, classes)) if label != IGNORED_LABEL]
    count = min(most, len(labels))
    return tuple(labels[index * len(labels) // count] for index in range(count))


def draw_maps(sample: Tree, labels: Sequence[int]) -> None:
    """Make each semantic map a grid of patches that holds every label and no ignored pixel."""
    import numpy as np
    import torch

    side = math.ceil(math.sqrt(len(labels)))
    grid = np.resize(np.array(labels, np.uint8 if max(labels) < 256 else np.int32), (side, side))
    maps = [part.gt_sem_seg.values()[0] for part in parts(sample) if holds(part, 'gt_sem_seg')]
    maps += filter(torch.is_tensor, parts(sample.get('gt_semantic_seg')))
    for label_map in maps:
        rows, columns = (np.arange(length) * side // length for length in label_map.shape[-2:])
        label_map.copy_(torch.from_numpy(grid[:, columns][rows]))
