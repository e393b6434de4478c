"""The worst batches of mmyolo's and mmrotate's stock pipelines."""

import pytest

from mmfit.core.job import DataFacts
from mmfit.worker.framework import import_package
from tests.support.pipelines import batches, boxes_of, padded_shape, stock, worst

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')
ENGINE_ONLY = pytest.mark.in_stack('mmengine')
PHOTOS = DataFacts(((640, 640), (640, 320)), 10, '', objects_basis='bound')
RETINANET = (
    'rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_rr-1x_dota-ms.py',
    'rotated_retinanet/rotated_retinanet_obb_r50_fpn_1x_dota_ms_rr_le90.py',
)


def stock_of(package, generation, relative):
    import_package(package, generation)
    return stock(package, generation, relative)


def test_rotated_boxes_are_varied_and_survive_rotation(generation):
    tree = stock_of('mmrotate', generation, RETINANET)
    tiles = DataFacts(((512, 512),), 30, '', objects_basis='bound')
    batch = worst(tree, 'mmrotate', generation, facts=tiles)
    assert padded_shape(batch.data) == (1024, 1024)
    first, second = boxes_of(batch)
    assert first.shape == second.shape == (30, 5)
    assert first[:, 2:4].min() < 32 and first[:, :2].max() > 900


@ENGINE_ONLY
@pytest.mark.parametrize(
    'config, files',
    [
        ('yolov5/yolov5_s-v61_syncbn_fast_8xb16-300e_coco.py', 4),
        ('yolov5/yolov5_m-v61_syncbn_fast_8xb16-300e_coco.py', 8),  # mixes in a second mosaic
        ('yolox/yolox_s_fast_8xb8-300e_coco.py', 5),
        ('rtmdet/rtmdet_s_syncbn_fast_8xb32-300e_coco.py', 8),  # from a cache
    ],
)
def test_mixers_that_fetch_their_partners_bring_all_their_objects(config, files):
    tree = stock_of('mmyolo', 'mmengine', config)
    found = batches(tree, 'mmyolo', 'mmengine', facts=PHOTOS)
    assert {padded_shape(batch.data) for batch in found} == {(640, 640)}
    assert max(len(it.data['data_samples']['bboxes_labels']) for it in found) == 2 * files * 10


@ENGINE_ONLY
def test_validation_is_padded_as_the_batch_shape_policy_says():
    tree = stock_of('mmyolo', 'mmengine', 'yolov5/yolov5_s-v61_syncbn_8xb16-300e_coco.py')
    wide = DataFacts(((640, 320),), 10, '')
    assert padded_shape(worst(tree, 'mmyolo', 'mmengine', 'val', wide).data) == (352, 672)
