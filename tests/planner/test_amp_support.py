"""The table of models that fp16 breaks, on the stock configs that it is meant for."""

import pytest

from mmfit.core.tree import Edit
from mmfit.levers.amp import is_known_safe, known_problem

COCO = (2, 3, 800, 1344)


@pytest.fixture
def detector(workers, stock_config):
    return lambda name, generation='mmengine': workers.load(stock_config('mmdet', generation, name))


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
def test_known_problems(detector, name, reason):
    assert reason in known_problem(detector(name), COCO)


def test_soft_nms_matters_only_where_validation_runs_in_fp16(detector):
    legacy = detector('faster_rcnn/faster_rcnn_r50_fpn_soft_nms_1x_coco.py', 'mmcv1')
    assert 'Soft NMS' in known_problem(legacy, COCO)
    assert not known_problem(detector('faster_rcnn/faster-rcnn_r50_fpn_soft-nms_1x_coco.py'), COCO)


def test_the_box_count_of_nms_follows_the_image_size(detector):
    config = detector('faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py')
    assert not known_problem(config, COCO)
    assert known_problem(config, (1, 3, 2048, 2048))


def test_one_unknown_head_makes_a_model_unknown(detector):
    config = detector('swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py')
    assert is_known_safe(config)
    assert not is_known_safe(config.edited([Edit(('model', 'roi_head', 'mask_head', 'type'), 'X')]))
