"""Oriented boxes, as in aerial images, which hold far more objects than photos do."""

from __future__ import annotations

from mmfit.tasks.boxes import ROTATED
from mmfit.tasks.detection import Detection


class RotatedDetection(Detection):
    groups_by_aspect = False  # DOTA's datasets put every image in one group
    mmcv1_box_form = ROTATED
