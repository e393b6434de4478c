"""Keep objects alive through a pipeline, then give the packed sample realistic ones."""

from __future__ import annotations

import copy
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import torch

from mmfit.runtime.batches import layout
from mmfit.runtime.batches.samples import image_shape, images, is_container, parts, unwrap
from mmfit.runtime.batches.task import Task

LEGACY_MAP = 'gt_semantic_seg'
MOST_PAINTED_VIEWS = 2  # test-time augmentation makes a dozen, and memory does not depend on them


def count_objects(results: Any) -> int | None:
    boxes = unwrap(results.get('gt_bboxes')) if isinstance(results, dict) else None
    return None if boxes is None or isinstance(boxes, list) else len(boxes)


def cover_image(results: dict[str, Any]) -> None:
    """Stretch every object over the whole image, so that no crop or size filter can drop it.

    Real objects can all lie inside a crop. What a transform still drops is a cap on their number.
    """
    boxes: Any = results.get('gt_bboxes')
    if not isinstance(results.get('img'), np.ndarray) or not count_objects(results):
        return
    height, width = image_shape(results)
    whole = np.array([0, 0, width - 1, height - 1], np.float32)
    rows = getattr(boxes, 'tensor', boxes)
    if rows.shape[-1] == 4:
        rows[:] = torch.from_numpy(whole) if isinstance(rows, torch.Tensor) else whole
    masks: Any = results.get('gt_masks')
    if hasattr(masks, 'masks') and isinstance(masks.masks, np.ndarray):
        masks.masks = layout.full_masks(*masks.masks.shape)
    elif hasattr(masks, 'masks'):
        masks.masks = layout.box_polygons(np.tile(whole, (len(masks), 1)))


def paint(sample: Any, task: Task) -> None:
    """Give a packed sample varied pixels, and semantic maps of many classes."""
    for image in islice(images(sample), MOST_PAINTED_VIEWS):
        if isinstance(image, torch.Tensor):
            image.copy_(torch.from_numpy(layout.texture(tuple(image.shape))))
            if task.legacy and image.is_floating_point():  # normalised in the pipeline
                image.sub_(128).div_(64)
    maps = [part.gt_sem_seg.values()[0] for part in parts(sample) if _holds(part, 'gt_sem_seg')]
    maps += [part for part in parts(sample.get(LEGACY_MAP)) if isinstance(part, torch.Tensor)]
    for labels in maps:
        labels.copy_(torch.from_numpy(layout.class_map(task.map_labels, *labels.shape[-2:])))


def populate(sample: Any, objects: int, task: Task) -> bool:
    """Replace the objects that a packed sample carried with this many of realistic sizes.

    False where the sample holds none in the fields that the packages use.
    """
    found = False
    for part in list(parts(sample)):
        if _holds(part, 'gt_instances') and len(part.gt_instances):
            extent = part.metainfo.get('img_shape' if task.phase == 'train' else 'ori_shape')
            fields = dict(part.gt_instances.items())
            keep_labels = 'tokens_positive' in part  # the prompt was written for these labels
            fields = _fields(fields, objects, extent or image_shape(sample), task, keep_labels)
            part.gt_instances = type(part.gt_instances)(**fields)
            found = True
    if task.legacy and count_objects(sample):
        keys = ('gt_bboxes', 'gt_labels', 'gt_masks')
        carried = {key[3:]: unwrap(sample[key]) for key in keys if key in sample}
        extent = (unwrap(sample.get('img_metas')) or {}).get('img_shape') or image_shape(sample)
        for key, value in _fields(carried, objects, extent, task, False).items():
            if is_container(sample[f'gt_{key}']):
                sample[f'gt_{key}']._data = value
            else:
                sample[f'gt_{key}'] = value
        found = True
    return found


def _holds(part: Any, field: str) -> bool:
    return hasattr(part, 'metainfo') and field in part


def _fields(
    carried: dict[str, Any], objects: int, extent: Any, task: Task, keep_labels: bool
) -> dict[str, Any]:
    boxes = layout.spread_boxes(objects, extent[1], extent[0])
    fields = {}
    for name, value in carried.items():
        repeated = np.arange(objects) % len(value)
        if name == 'masks' and hasattr(value, 'masks'):
            fields[name] = _masks(value, boxes)
        elif name == 'bboxes' and value.shape[-1] == 4:
            rows = torch.from_numpy(boxes)
            fields[name] = type(value)(rows) if hasattr(value, 'tensor') else rows
        elif name == 'labels' and not keep_labels and value.ndim == 1:
            fields[name] = torch.arange(objects) % task.classes
        elif isinstance(value, list):
            fields[name] = [value[index] for index in repeated]
        else:
            fields[name] = value[repeated]
    return fields


def _masks(carried: Any, boxes: np.ndarray) -> Any:
    masks = copy.copy(carried)
    if isinstance(carried.masks, np.ndarray):
        masks.masks = layout.box_masks(boxes, carried.height, carried.width)
        if masks.masks.strides[0] == 0:
            masks.__class__ = _sharing(carried.__class__)
    else:
        masks.masks = layout.box_polygons(boxes)
    return masks


@lru_cache(maxsize=None)
def _sharing(bitmap_masks: type) -> type:
    """Masks that go on sharing one bitmap when a data preprocessor or a head pads them."""

    def pad(self: Any, out_shape: tuple[int, int], pad_val: int = 0) -> Any:
        padded = copy.copy(self)
        padded.height, padded.width = out_shape
        padded.masks = layout.full_masks(len(self), *out_shape)
        return padded

    return type(
        bitmap_masks.__name__, (bitmap_masks,), {'pad': pad, '__module__': bitmap_masks.__module__}
    )
