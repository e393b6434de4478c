"""MMYOLO, which builds on MMDetection 3."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from mmfit.core.tree import Tree
from mmfit.packages.mmdet import MMDET_3
from mmfit.packages.scaled_loss import ScaledLoss
from mmfit.packages.testing import Testing


def _entropy(reduction: str, weight: float) -> Tree:
    kind = 'mmdet.CrossEntropyLoss'
    return dict(type=kind, use_sigmoid=True, reduction=reduction, loss_weight=weight)


def _iou(mode: str, corners: bool, reduction: str, weight: float) -> Tree:
    options: dict[str, Any] = dict(iou_mode=mode, bbox_format='xyxy' if corners else 'xywh')
    options.update(reduction=reduction, loss_weight=weight, return_iou=not corners)
    return dict(type='IoULoss', **options)


_V5 = dict(
    loss_cls=_entropy('mean', 0.5),
    loss_bbox=_iou('ciou', False, 'mean', 0.05),
    loss_obj=_entropy('mean', 1.0),
)
_V6 = dict(
    loss_cls=dict(type='mmdet.VarifocalLoss', reduction='sum', loss_weight=1.0),
    loss_bbox=_iou('giou', True, 'mean', 2.5),
)
_V8 = dict(
    loss_cls=_entropy('none', 0.5),
    loss_bbox=_iou('ciou', True, 'sum', 7.5),
    loss_dfl=dict(type='mmdet.DistributionFocalLoss', reduction='mean', loss_weight=1.5 / 4),
)
_AVERAGING = 'PPYOLOEHead RTMDetHead RTMDetInsSepBNHead RTMDetRotatedHead YOLOXHead YOLOXPoseHead'

MMYOLO = replace(
    MMDET_3,
    name='mmyolo',
    pin='mmyolo==0.6.0',
    pure_needs=('mmdet', 'prettytable', *MMDET_3.pure_needs),
    pipeline_signs=('LetterResize', 'YOLOv5HSVRandomAug', 'YOLOv5RandomAffine'),
    model_signs=('YOLODetector',),
    pipeline_rank=-1,
    model_rank=-1,
    testing=Testing(),
    head_losses={
        'YOLOv5Head': ScaledLoss(True, True, _V5),
        # Its mask loss is a sum over the images, which comes to the same.
        'YOLOv5InsHead': ScaledLoss(True, True, {**_V5, 'loss_mask_weight': 0.05}),
        'YOLOv6Head': ScaledLoss(True, False, _V6),
        'YOLOv7Head': ScaledLoss(True, True, _V5),
        'YOLOv8Head': ScaledLoss(True, True, _V8),
        **dict.fromkeys(_AVERAGING.split(), ScaledLoss()),
    },
    decay_batch_key='batch_size_per_gpu',
)
