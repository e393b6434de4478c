"""Mixed precision, and the table of models that it breaks, on the stock configs."""

from dataclasses import replace

import pytest

from mmfit.config import dialect_for
from mmfit.core.results import StepFacts
from mmfit.core.tree import Edit
from mmfit.levers.amp import is_known_safe, known_problem
from mmfit.levers.base import AlreadyApplied, Unavailable
from tests.levers.offers import offered
from tests.planner.arithmetic_jobs import LIVE_NORM, Arithmetic, fit, job, levers, why_not

COCO = (2, 3, 800, 1344)


@pytest.mark.parametrize(
    'name, reason',
    [
        ('tood/tood_r50_fpn_1x_coco.py', 'binary cross entropy'),
        ('yolact/yolact_r50_1xb8-55e_coco.py', 'binary cross entropy'),
        ('detectors/detectors_cascade-rcnn_r50_1x_coco.py', 'NaN'),
        ('mask2former/mask2former_r50_8xb2-lsj-50e_coco.py', 'matching costs'),
        ('faster_rcnn/faster-rcnn_r50-caffe-c4_ms-1x_coco.py', '10000 boxes'),
    ],
)
def test_known_problems(load_stock, name, reason):
    assert reason in known_problem(load_stock('mmdet', 'mmengine', name), COCO)


def test_soft_nms_matters_only_where_validation_runs_in_fp16(load_stock):
    legacy = load_stock('mmdet', 'mmcv1', 'faster_rcnn/faster_rcnn_r50_fpn_soft_nms_1x_coco.py')
    assert 'Soft NMS' in known_problem(legacy, COCO)
    assert not known_problem(
        load_stock('mmdet', 'mmengine', 'faster_rcnn/faster-rcnn_r50_fpn_soft-nms_1x_coco.py'), COCO
    )


def test_the_box_count_of_nms_follows_the_image_size(load_stock):
    config = load_stock('mmdet', 'mmengine', 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py')
    assert not known_problem(config, COCO)
    assert known_problem(config, (1, 3, 2048, 2048))


def test_one_unknown_head_makes_a_model_unknown(load_stock):
    config = load_stock('mmdet', 'mmengine', 'swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py')
    assert is_known_safe(config)
    assert not is_known_safe(config.edited([Edit(('model', 'roi_head', 'mask_head', 'type'), 'X')]))


def test_amp_known_to_break_is_used_only_when_forced_and_then_with_a_warning():
    config, estimator = job(1, 'TOODHead'), Arithmetic(1800)
    refused = fit(config, estimator, keep_recipe=True)
    assert not refused.fits and 'binary cross entropy' in why_not(refused, 'amp')
    forced = fit(config, estimator, forced=['amp'])
    assert levers(forced) == ['amp', 'checkpoint']
    assert any('binary cross entropy' in warning for warning in forced.warnings)


def test_amp_is_dropped_when_its_trace_shows_a_hazard():
    def spoil(config, facts):
        in_half = dialect_for(config).settings().amp
        return replace(facts, amp_hazards=('nms in fp16',)) if in_half else facts

    result = fit(job(), Arithmetic(11500, facts=LIVE_NORM, spoil=spoil))
    assert levers(result) == ['checkpoint'] and 'nms in fp16' in why_not(result, 'amp')


def test_amp_is_dropped_when_validation_would_fail_in_fp16():
    class FailsInHalf(Arithmetic):
        def val(self, config):
            hazards = ('nms in fp16',) if dialect_for(config).settings().val_amp else ()
            return replace(super().val(config), facts=StepFacts(amp_hazards=hazards))

    result = fit(job(generation='mmcv1'), FailsInHalf(11500, facts=LIVE_NORM))
    assert levers(result) == ['checkpoint'] and 'nms in fp16' in why_not(result, 'amp')


def test_in_mmcv1_amp_spares_validation_a_cap():
    estimator = Arithmetic(4000, per_val_sample=3000)
    assert levers(fit(job(1, generation='mmcv1'), estimator)) == ['amp']


@pytest.mark.parametrize(
    'config, refusal, why',
    [
        (job(generation='mmcv1', fp16=dict(loss_scale=512.0)), AlreadyApplied, 'already'),
        (job(head='TOODHead'), Unavailable, '--with amp overrides'),
    ],
)
def test_nothing_is_offered(config, refusal, why):
    with pytest.raises(refusal, match=why) as raised:
        offered('amp', config)
    assert raised.type is refusal


def test_forcing_overrules_a_hazard_in_the_trace_with_a_warning():
    estimator = Arithmetic(20000, facts=replace(LIVE_NORM, amp_hazards=('nms',)))
    assert fit(job(), estimator, forced=['amp']).warnings == (
        'amp was forced, but the trace shows calls that fail in half precision: nms.',
    )


@pytest.mark.parametrize(
    ('changed', 'dtype'),
    [
        ({}, 'bfloat16'),
        (dict(head='RetinaHead'), 'float16'),
        (dict(generation='mmcv1'), 'float16'),
        (dict(capability=(7, 5)), 'float16'),
        (dict(suits_bf16=False), 'float16'),
    ],
)
def test_bf16_only_where_fp16_is_in_doubt_and_everything_has_it(changed, dtype):
    given = dict(head='NovelHead', generation='mmengine', capability=(8, 6), suits_bf16=True)
    head, generation, capability, suits_bf16 = {**given, **changed}.values()
    facts = replace(LIVE_NORM, suits_bf16=suits_bf16)
    estimator = Arithmetic(20000, facts=facts, capability=capability)
    result = fit(job(head=head, generation=generation), estimator, forced=['amp'])
    assert dialect_for(result.fitted).settings().amp == dtype
