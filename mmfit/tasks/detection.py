"""Boxes, and perhaps a mask for each. Cost grows with the objects in an image."""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

from mmfit.core.job import Phase
from mmfit.core.tree import Tree, lookup, type_name, walk
from mmfit.tasks import segmentation
from mmfit.tasks.base import Example, Labels, Size, Task, declared_counts
from mmfit.tasks.boxes import CORNERS, FORMS, UPRIGHT, in_form, spread_boxes, whole_image
from mmfit.tasks.masks import box_masks, box_polygons, full_masks
from mmfit.tasks.samples import holds, image_shape, is_container, parts, unwrap

PROPOSALS = 2000  # what the stock RPN configs dump for each image


class Detection(Task):
    assumed_objects = 50
    counts_objects = True
    enlarges_results = True
    groups_by_aspect = True
    quick_batch = 64
    samples_per_page = 2.0
    evaluation_bytes_per_image = 200_000  # detections and COCO's matching tables: an allowance
    mmcv1_box_form = UPRIGHT  # an mmengine pipeline names its own

    def full_size_planes(self, model: Tree) -> int:
        nodes = [node for path, node in walk(model) if 'rpn' not in str(path)]
        makes_masks = any(node.get('mask_head') or 'Ins' in type_name(node) for node in nodes)
        if not (makes_masks or model.get('panoptic_fusion_head')):
            return 0
        counts = [node.get(key) for node in nodes for key in ('num_queries', 'max_per_img')]
        return max((count for count in counts if isinstance(count, int)), default=0)

    def pads_samples(self, model: Tree, phase: Phase) -> bool:
        return True

    def labels(self, model: Tree, objects: int) -> Labels:
        things = declared_counts(model, 'num_things_classes')
        stuff = declared_counts(model, 'num_stuff_classes')
        plain = declared_counts(model, 'num_classes', 'rpn_', 'semantic_')
        classes = min([count for count in things if count] or plain, default=1)
        semantic = declared_counts(lookup(model, 'roi_head', 'semantic_head'), 'num_classes')
        mapped = min(things, default=0) + min(stuff) if stuff else min(semantic, default=classes)
        most = segmentation.CLASSES_IN_ONE_MAP
        mask_per_class = declared_counts(model, 'num_queries') and any(stuff)
        note = f'An image shows at most {most} classes.' if mask_per_class and mapped > most else ''
        return Labels(max(1, classes), segmentation.spread_labels(mapped, most), note)

    def engine_record(self, example: Example, class_names: Callable[[], Sequence[str]]) -> Tree:
        import numpy as np

        size, classes = example.size, example.labels.classes
        record = segmentation.engine_files(example)
        record.update(img_id=0, width=size[0], height=size[1], **_prompts(example, class_names))
        box = whole_image(*size, _annotated_form(example)).tolist()
        record['instances'] = [
            dict(bbox=list(box), bbox_label=i % classes, ignore_flag=0, mask=_outline(size))
            for i in range(example.objects)
        ]
        if example.dataset.get('batch_shapes_cfg'):
            record['batch_shape'] = np.array(
                _batch_shape(size, example.dataset['batch_shapes_cfg'])
            )
        if example.dataset.get('proposal_file'):
            scores = np.linspace(1, 0, PROPOSALS, dtype=np.float32)
            record['proposals'] = {'bboxes': spread_boxes(PROPOSALS, *size), 'scores': scores}
        return record

    def mmcv1_record(self, example: Example) -> Tree:
        import numpy as np

        size, proposal_file = example.size, example.dataset.get('proposal_file')
        record = segmentation.mmcv1_files(example)
        record.update(bbox_fields=[], mask_fields=[], proposal_file=proposal_file)
        record['ann_info'].update(
            bboxes=np.tile(whole_image(*size, self.mmcv1_box_form), (example.objects, 1)),
            labels=np.arange(example.objects, dtype=np.int64) % example.labels.classes,
            bboxes_ignore=np.zeros((0, self.mmcv1_box_form), np.float32),
            masks=[_outline(size)] * example.objects,
        )
        if proposal_file:
            record['proposals'] = spread_boxes(PROPOSALS, *size)
        return record

    def carried_objects(self, results: Any) -> int | None:
        boxes = unwrap(results.get('gt_bboxes')) if isinstance(results, dict) else None
        return None if boxes is None or isinstance(boxes, list) else len(boxes)

    def protect_objects(self, results: Tree) -> None:
        """Stretch every object over the whole image, so that no crop or size filter can drop it.

        Real objects can all lie inside a crop. What is still dropped is a cap on their number.
        """
        import numpy as np
        import torch

        if not isinstance(results.get('img'), np.ndarray) or not self.carried_objects(results):
            return
        height, width = image_shape(results)
        rows: Any = getattr(results['gt_bboxes'], 'tensor', results['gt_bboxes'])
        if rows.shape[-1] in FORMS.values():
            whole = whole_image(width - 1, height - 1, rows.shape[-1])
            rows[:] = torch.from_numpy(whole) if isinstance(rows, torch.Tensor) else whole
        masks: Any = results.get('gt_masks')
        if hasattr(masks, 'masks') and isinstance(masks.masks, np.ndarray):
            masks.masks = full_masks(*masks.masks.shape)
        elif hasattr(masks, 'masks'):
            whole = whole_image(width - 1, height - 1, UPRIGHT)
            masks.masks = box_polygons(np.tile(whole, (len(masks), 1)))

    def fill_maps(self, sample: Tree, labels: Labels) -> None:
        segmentation.draw_maps(sample, labels.in_map)

    def fill_objects(self, sample: Tree, objects: int, labels: Labels, phase: Phase) -> bool:
        holders = [p for p in parts(sample) if holds(p, 'gt_instances') and len(p.gt_instances)]
        for part in holders:
            shape = part.metainfo.get('img_shape' if phase == 'train' else 'ori_shape')
            # A prompt was written for the labels that the sample carried, so they stay.
            classes = None if 'tokens_positive' in part else labels.classes
            fields = dict(part.gt_instances.items())
            fields = _realistic(fields, objects, shape or image_shape(sample), classes)
            part.gt_instances = type(part.gt_instances)(**fields)
        if 'img' not in sample or not self.carried_objects(sample):
            return bool(holders)
        # mmcv 1.x keeps the objects' fields beside the image.
        keys = ('gt_bboxes', 'gt_labels', 'gt_masks')
        fields = {key[3:]: unwrap(sample[key]) for key in keys if key in sample}
        shape = (unwrap(sample.get('img_metas')) or {}).get('img_shape') or image_shape(sample)
        for key, value in _realistic(fields, objects, shape, labels.classes).items():
            if is_container(sample[f'gt_{key}']):
                sample[f'gt_{key}']._data = value
            else:
                sample[f'gt_{key}'] = value
        return True


def _outline(size: Size) -> list[list[float]]:
    return [whole_image(*size, CORNERS).tolist()]


def _annotated_form(example: Example) -> int:
    """The dataset gives boxes in the form that its pipeline loads them in."""
    loaders = (node for _, node in walk(example.pipelines) if 'Load' in type_name(node))
    named = next((node['box_type'] for node in loaders if node.get('box_type')), None)
    return FORMS.get(str(named), UPRIGHT)


def _batch_shape(size: Size, policy: Tree) -> list[int]:
    """The height and width that a BatchShapePolicy pads files of this shape to."""
    edge, unit = policy.get('img_size', 640), policy.get('size_divisor', 32)
    extra = policy.get('extra_pad_ratio', 0.5)
    return [math.ceil(side / max(size) * edge / unit + extra) * unit for side in size[::-1]]


def _prompts(example: Example, class_names: Callable[[], Sequence[str]]) -> Tree:
    """The text that a grounding detector is given with each image."""
    dataset, classes = example.dataset, example.labels.classes
    grounding = 'ODVG' in str(dataset.get('type'))
    if not (grounding or dataset.get('return_classes')):
        return {}
    names = tuple(class_names()) or tuple(f'object {index}' for index in range(classes))
    if grounding:
        text = {str(i): names[i % len(names)] for i in range(max(classes, len(names)))}
        return {'text': text, 'dataset_mode': 'OD'}
    return {'text': names, 'custom_entities': True, 'caption_prompt': dataset.get('caption_prompt')}


def _realistic(carried: Tree, objects: int, shape: Sequence[int], classes: int | None) -> Tree:
    """The same fields, of the same types, for this many objects of varied size and class."""
    import numpy as np
    import torch

    boxes = spread_boxes(objects, shape[1], shape[0])
    fields = {}
    for name, value in carried.items():
        repeated = np.arange(objects) % len(value)
        if name == 'masks' and hasattr(value, 'masks'):
            fields[name] = box_masks(value, boxes)
        elif name == 'bboxes' and value.shape[-1] in FORMS.values():
            rows = torch.from_numpy(in_form(boxes, value.shape[-1]))
            fields[name] = type(value)(rows) if hasattr(value, 'tensor') else rows
        elif name == 'labels' and classes and value.ndim == 1:
            fields[name] = torch.arange(objects) % classes
        elif isinstance(value, list):
            fields[name] = [value[index] for index in repeated]
        else:
            fields[name] = value[repeated]
    return fields
