"""Boxes, and perhaps a mask for each. Cost grows with the objects in an image."""

from __future__ import annotations

from mmfit.core.tree import Tree, type_name, walk
from mmfit.tasks.base import Task


class Detection(Task):
    assumed_objects = 50
    counts_objects = True
    enlarges_results = True
    samples_per_page = 2.0
    evaluation_bytes_per_image = 200_000  # detections and COCO's matching tables: an allowance

    def full_size_planes(self, model: Tree) -> int:
        nodes = [node for path, node in walk(model) if 'rpn' not in str(path)]
        makes_masks = any(node.get('mask_head') or 'Ins' in type_name(node) for node in nodes)
        if not (makes_masks or model.get('panoptic_fusion_head')):
            return 0
        counts = [node.get(key) for node in nodes for key in ('num_queries', 'max_per_img')]
        return max((count for count in counts if isinstance(count, int)), default=0)
