"""Mixed precision, for the models that can take it."""

from __future__ import annotations

import math
import re
from typing import Any

from mmfit.config import dialect_for
from mmfit.core.job import Card, LoadedConfig
from mmfit.core.results import Change, StepFacts
from mmfit.core.tree import KeyPath, lookup, type_name, walk
from mmfit.estimation.bf16 import NATIVE_BF16
from mmfit.levers.base import (
    AlreadyApplied,
    Lever,
    Option,
    PeakParts,
    Situation,
    Unavailable,
    as_sentence,
)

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

# Heads that the model zoos train in fp16, or that users report to work with a dynamic loss scale.
_SAFE_HEADS = re.compile(
    r'(RPN|StandardRoI|CascadeRoI|Shared2FCBBox|Shared4Conv1FCBBox|ConvFCBBox|FCNMask|PanopticFPN'
    r'|Retina|FCOS|ATSS|SSD|YOLOV3|YOLOX|CenterNetUpdate|RTMDet|RTMDetSepBN|Fovea'
    r'|YOLOv[5678]|OrientedRPN|OrientedStandardRoI|RotatedRPN|RoITransRoI|RotatedShared2FCBBox'
    r'|RotatedRetina|S2A|S2ARefine|ODMRefine'
    r'|FCN|PSP|ASPP|DepthwiseSeparableASPP|UPer|Segformer)Head'
)
_CLASSIFIERS = frozenset({'ImageClassifier', 'TimmClassifier', 'HuggingFaceClassifier'})

_NMS_SPLIT = 10000  # from this many boxes on, batched_nms takes a path that mixes dtypes
_BF16_FROM = (2, 1)  # an older torch cannot even upsample in it
_TENSOR_CORE_TIME = 0.4


def options(situation: Situation) -> list[Option]:
    dialect = dialect_for(situation.config)
    if dialect.settings().amp:
        raise AlreadyApplied('The config already trains in mixed precision.')
    if dialect.amp_refusal():
        raise Unavailable(as_sentence(dialect.amp_refusal()))
    problem = known_problem(situation.config, situation.before.training.input_shape)
    if problem and not situation.forced:
        raise Unavailable(f'{problem} --with amp overrides this.')

    safe = not problem and is_known_safe(situation.config)
    if not (safe or problem) and _can_use_bf16(situation):
        why = 'activations in bf16, which cannot overflow as fp16 can. The weights stay fp32.'
        return [Option(Change('amp', dialect.amp('bfloat16'), why))]
    warnings: tuple[str, ...] = ()
    if problem:
        warnings = (f'amp was forced, and training may fail: {problem}',)
    elif not safe:
        warnings = (
            'This model is not known to train well in fp16. Watch the loss for NaN, '
            'or fit again with --without amp.',
        )
    why = 'activations in fp16, with a dynamic loss scale. The weights stay fp32.'
    doubt = '' if safe else 'this model is not known to train well in fp16'
    return [Option(Change('amp', dialect.amp(), why), warnings, doubt=doubt)]


def _can_use_bf16(situation: Situation) -> bool:
    target = situation.before.target
    capability = target.card.capability if target.card else None
    is_native = (capability or (0, 0)) >= NATIVE_BF16 and (target.torch or (0, 0)) >= _BF16_FROM
    takes_it = dialect_for(situation.config).takes_bf16
    return is_native and takes_it and situation.before.training.facts.suits_bf16


def known_problem(config: LoadedConfig, input_shape: tuple[int, ...]) -> str:
    """Why fp16 is known to break this model, or ''."""
    model = config.tree.get('model')
    types = {type_name(node) for _, node in walk(model)}
    dialect = dialect_for(config)
    for pattern, reason in {**_BROKEN, **dialect.fails_in_amp}.items():
        if any(re.fullmatch(pattern, name) for name in types):
            return reason
    split = lookup(model, 'train_cfg', 'rpn_proposal', 'nms', 'split_thr', default=_NMS_SPLIT)
    if not dialect.proposals_in_fp32 and _proposals_before_nms(model, input_shape) >= split:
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


def _last_key(path: KeyPath) -> str:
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


def _least_left(peak: PeakParts, option: Option) -> PeakParts:
    return peak._replace(activations=peak.activations / 2, assignment=peak.assignment / 2)


def _time_factor(grade: int, card: Card) -> float:
    return _TENSOR_CORE_TIME if (card.capability or (7, 0)) >= (7, 0) else 1


def _hazard(facts: StepFacts) -> str:
    calls = ', '.join(facts.amp_hazards)
    return calls and f'the trace shows calls that fail in half precision: {calls}'


LEVER = Lever(
    'amp',
    'train',
    options,
    changes_results=False,
    order=40,
    least_left=_least_left,
    own_mib=lambda step: step.breakdown.get('parameters', 0) / 2,  # the fp16 copies
    time_factor=_time_factor,
    spares_validation=lambda config: dialect_for(config).settings().val_amp,
    effect='autocasts',
    hazard=_hazard,
    also_called='fp16',
    rebuilds_model=False,
    undone_by_resume=False,
    needs_gpu=True,
)
