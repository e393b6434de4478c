"""Oriented boxes, as in aerial images, which hold far more objects than photos do."""

from __future__ import annotations

from mmfit.core.tree import Tree
from mmfit.tasks.base import Example
from mmfit.tasks.detection import Detection


class RotatedDetection(Detection):
    def mmcv1_record(self, example: Example) -> Tree:
        import numpy as np

        record = super().mmcv1_record(example)
        width, height = example.size
        whole = np.array([width / 2, height / 2, width, height, 0], np.float32)
        record['ann_info'].update(
            bboxes=np.tile(whole, (example.objects, 1)), bboxes_ignore=np.zeros((0, 5), np.float32)
        )
        return record
