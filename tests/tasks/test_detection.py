"""The ground truth in a detector's worst batch."""

import copy

import numpy as np
import pytest

from mmfit.core.job import DataFacts
from mmfit.core.tree import walk
from tests.support.pipelines import (
    MASK_RCNN,
    PHOTOS,
    SQUARE,
    boxes_of,
    detector,
    padded_shape,
    semantic_map,
    stock,
    worst,
)

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')


def test_objects_are_varied_valid_and_all_there(generation):
    facts = DataFacts(PHOTOS.image_sizes, 40, '', images=100, annotations=400, run_samples=100)
    batch = worst(stock('mmdet', generation, MASK_RCNN), 'mmdet', generation, facts=facts, size=3)
    assert padded_shape(batch.data) == (800, 1333 if generation == 'mmengine' else 1344)
    assert batch.varying
    boxes = boxes_of(batch)
    assert [len(rows) for rows in boxes] == list(batch.objects) and batch.objects[0] == 40
    sides = (boxes[0][:, 2:] - boxes[0][:, :2]).prod(1).sqrt()
    assert 4 <= sides.min() < 32 and sides.max() > 400
    assert boxes[0].min() >= 0 and boxes[0][:, 0].max() > 1000
    assert boxes[1].data_ptr() != boxes[2].data_ptr()  # models change boxes in place
    if generation == 'mmengine':
        masks = batch.data['data_samples'][0].gt_instances.masks
    else:
        masks = batch.data['gt_masks'].data[0][0]
    assert np.allclose(np.sqrt(masks.areas), sides, atol=2)


def test_crops_and_filters_lose_no_object(generation):
    steps = [
        dict(type='RandomCrop', crop_size=(40, 40), recompute_bbox=True),
        dict(type='FilterAnnotations', min_gt_bbox_wh=(16, 16)),
    ]
    batch = worst(detector(generation, *steps, masks=True), 'mmdet', generation)
    assert padded_shape(batch.data) == (40, 40)
    assert [len(rows) for rows in boxes_of(batch)] == [10, 10]
    assert not batch.varying


def test_very_many_masks_share_one_bitmap(generation):
    facts = DataFacts(((1000, 1000),), 900, '')
    data = worst(detector(generation, masks=True), 'mmdet', generation, facts=facts).data
    if generation == 'mmengine':
        masks = data['data_samples'][1].gt_instances.masks
    else:
        masks = data['gt_masks'].data[0][1]
    padded = masks.pad((1024, 1024)).masks
    assert padded.shape == (900, 1024, 1024) and padded.strides[0] == 0


@pytest.mark.parametrize('bitmaps', [True, False])
@pytest.mark.parametrize('objects', [20, 900])
def test_copies_of_a_sample_share_the_pixels_of_their_masks(generation, bitmaps, objects):
    tree = detector(generation, masks=True)
    for _, node in walk(tree):
        if node.get('type') == 'LoadAnnotations':
            node['poly2mask'] = bitmaps
    facts = DataFacts(((1000, 1000),), objects, '')
    data = copy.deepcopy(worst(tree, 'mmdet', generation, facts=facts).data)
    if generation == 'mmengine':
        masks = [sample.gt_instances.masks for sample in data['data_samples']]
    else:
        masks = data['gt_masks'].data[0]
    first, second = (each.pad((1024, 1024)).to_ndarray() for each in masks)
    assert first.shape == (objects, 1024, 1024)
    if objects == 20:
        assert first is second and 0 < first.mean() < 0.5
    else:
        assert first.strides[0] == 0
        assert not bitmaps or masks[0][np.arange(800)].masks.strides[0] == 0


def test_proposals_are_loaded(generation):
    names = ('fast_rcnn/fast-rcnn_r50_fpn_1x_coco.py', 'fast_rcnn/fast_rcnn_r50_fpn_1x_coco.py')
    data = worst(stock('mmdet', generation, names), 'mmdet', generation, facts=SQUARE).data
    legacy = generation == 'mmcv1'
    assert (
        len(data['proposals'].data[0][0] if legacy else data['data_samples'][0].proposals) == 2000
    )


def test_panoptic_maps_hold_things_and_stuff(generation):
    names = (
        'panoptic_fpn/panoptic-fpn_r50_fpn_1x_coco.py',
        'panoptic_fpn/panoptic_fpn_r50_fpn_1x_coco.py',
    )
    batch = worst(stock('mmdet', generation, names), 'mmdet', generation, facts=SQUARE)
    labels = semantic_map(batch.data).unique()
    assert labels.min() < 80 <= labels.max() < 133
    assert batch.objects == (10, 10)


@pytest.mark.in_stack('mmengine')
def test_text_prompts_are_the_class_names(generation):
    name = 'glip/glip_atss_swin-t_a_fpn_dyhead_16xb2_ms-2x_funtune_coco.py'
    batch = worst(stock('mmdet', generation, name), 'mmdet', generation, facts=SQUARE)
    text = batch.data['data_samples'][0].text
    assert len(text) == 80 and text[0] == 'person'
