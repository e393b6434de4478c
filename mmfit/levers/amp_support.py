"""Which models are known to break in fp16, and which are known to work."""

from __future__ import annotations

import math
import re
from typing import Any

from mmfit.core.job import LoadedConfig
from mmfit.core.tree import lookup, type_name, walk

_PROBABILITIES = 'takes binary cross entropy on probabilities, which autocast refuses.'

# A pattern for a `type` anywhere in the model -> what goes wrong. The first match is reported.
_BROKEN = {
    'CoDETR|CoDINO.*|CoDeformDETR.*': 'Co-DETR stops with dtype errors in fp16.',
    'TOODHead': f'TOOD {_PROBABILITIES}',
    'AutoAssignHead': f'AutoAssign {_PROBABILITIES}',
    'FreeAnchorRetinaHead': f'FreeAnchor {_PROBABILITIES}',
    'YOLACT.*': f'YOLACT {_PROBABILITIES}',
    'DetectoRS_.*|RFP|SAC': 'The loss of DetectoRS turns NaN in fp16.',
    '.*Hungarian.*Assigner.*|.*DETR|DINO|Mask2?Former(Head)?': (
        'The matching costs of DETR-like models can overflow in fp16.'
    ),
}
_BROKEN_IN_MMCV1 = {
    'MultiScaleDeformableAttention': 'Deformable attention has no fp16 kernel in mmcv 1.x.',
}

# Heads that the model zoos train in fp16, or that users report to work with a dynamic loss scale.
_SAFE_HEADS = re.compile(
    r'(RPN|StandardRoI|CascadeRoI|Shared2FCBBox|Shared4Conv1FCBBox|ConvFCBBox|FCNMask|PanopticFPN'
    r'|Retina|FCOS|ATSS|SSD|YOLOV3|YOLOX|CenterNetUpdate|RTMDet|RTMDetSepBN|Fovea'
    r'|FCN|PSP|ASPP|DepthwiseSeparableASPP|UPer|Segformer)Head'
)
_CLASSIFIERS = frozenset({'ImageClassifier', 'TimmClassifier', 'HuggingFaceClassifier'})

_NMS_SPLIT = 10000  # from this many boxes on, batched_nms takes a path that mixes dtypes


def known_problem(config: LoadedConfig, input_shape: tuple[int, ...]) -> str:
    """Why fp16 is known to break this model, or ''."""
    model = config.tree.get('model')
    types = {type_name(node) for _, node in walk(model)}
    legacy = config.generation == 'mmcv1'
    for pattern, reason in (*_BROKEN.items(), *(_BROKEN_IN_MMCV1.items() if legacy else ())):
        if any(re.fullmatch(pattern, name) for name in types):
            return reason
    # mmcv 1.x validates in fp16 too, but casts the proposals back to fp32 before their NMS.
    if legacy and 'soft_nms' in types:
        return 'Soft NMS has no fp16 kernel, and validation would run in fp16 too.'
    split = lookup(model, 'train_cfg', 'rpn_proposal', 'nms', 'split_thr', default=_NMS_SPLIT)
    if not legacy and _proposals_before_nms(model, input_shape) >= split:
        return f'The RPN hands NMS {split} boxes or more, where it fails on fp16 scores.'
    return ''


def is_known_safe(config: LoadedConfig) -> bool:
    model = config.tree.get('model')
    if type_name(model) in _CLASSIFIERS:
        return True
    heads = [
        type_name(node)
        for path, node in walk(model)
        if type_name(node) and _last_key(path).endswith('head')
    ]
    return bool(heads) and all(map(_SAFE_HEADS.fullmatch, heads))


def _last_key(path: tuple[Any, ...]) -> str:
    return next((key for key in reversed(path) if isinstance(key, str)), '')


def _proposals_before_nms(model: Any, input_shape: tuple[int, ...]) -> int:
    per_level = lookup(model, 'train_cfg', 'rpn_proposal', 'nms_pre')
    anchors = lookup(model, 'rpn_head', 'anchor_generator')
    strides = lookup(anchors, 'strides')
    if not per_level or not strides or not all(isinstance(stride, int) for stride in strides):
        return 0
    scales = len(anchors.get('scales') or ()) or anchors.get('scales_per_octave') or 1
    per_cell = scales * len(anchors.get('ratios') or (1,))
    height, width = input_shape[-2:]
    levels = [per_cell * math.ceil(height / step) * math.ceil(width / step) for step in strides]
    return sum(min(boxes, per_level) if per_level > 0 else boxes for boxes in levels)
