"""MMYOLO, which builds on MMDetection 3."""

from dataclasses import replace

from mmfit.packages.mmdet import MMDET_3

MMYOLO = replace(
    MMDET_3,
    name='mmyolo',
    pin='mmyolo==0.6.0',
    pure_needs=('mmdet', 'prettytable', *MMDET_3.pure_needs),
    pipeline_signs=('LetterResize', 'YOLOv5HSVRandomAug', 'YOLOv5RandomAffine'),
    model_signs=('YOLODetector',),
    pipeline_rank=-1,
    model_rank=-1,
)
