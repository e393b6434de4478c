"""Which samples share a batch."""

from dataclasses import replace

import pytest
import torch

from mmfit.core.job import DataFacts
from tests.support.pipelines import (
    ADE,
    MASK_RCNN,
    PHOTOS,
    SQUARE,
    YOLOX,
    batches,
    boxes_of,
    choice_resize,
    dataset_of,
    detector,
    padded_shape,
    stock,
    worst,
)

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')


def test_the_largest_of_concatenated_and_repeated_datasets_wins(generation):
    small, large = (
        dataset_of(detector(generation, choice_resize(generation, [(edge, edge)])))
        for edge in (64, 96)
    )
    tree = detector(generation)
    dataset_of(tree).update(
        type='ConcatDataset', datasets=[small, dict(type='RepeatDataset', times=2, dataset=large)]
    )
    assert padded_shape(worst(tree, 'mmdet', generation, facts=SQUARE).data) == (96, 96)


def test_validation_has_the_largest_input_and_the_largest_file(generation):
    facts = DataFacts(((1500, 1400), (800, 200)), 0, '')
    found = batches(stock('mmseg', generation, ADE), 'mmseg', generation, 'val', facts, 1)
    if generation == 'mmengine':
        metas = [batch.data['data_samples'][0].metainfo for batch in found]
    else:
        metas = [batch.data['img_metas'][0].data[0][0] for batch in found]
    assert metas[0]['img_shape'][:2] == (512, 2048)
    assert metas[1]['ori_shape'][:2] == (1400, 1500)


def test_a_huge_batch_shares_its_pixels(generation):
    package = 'mmcls' if generation == 'mmcv1' else 'mmpretrain'
    tree = stock(package, generation, 'resnet/resnet50_8xb32_in1k.py')
    batch = worst(tree, package, generation, size=2000)
    images = batch.data['img' if generation == 'mmcv1' else 'inputs']
    assert images.shape == (2000, 3, 224, 224)
    assert images.stride(0) == 0
    assert 0 <= batch.sample_bytes - images[0].nbytes < 100
    again = worst(tree, package, generation, size=2).data[
        'img' if generation == 'mmcv1' else 'inputs'
    ]
    assert torch.equal(again[0], images[0])


@pytest.mark.in_stack('mmengine')
def test_portrait_meets_landscape_when_nothing_groups_them(generation):
    tree = stock('mmdet', generation, MASK_RCNN)
    grouped = worst(tree, 'mmdet', generation)
    assert padded_shape(grouped.data) == (800, 1333)
    usual, last = batches(tree, 'mmdet', generation, last_batch=2)
    assert (usual.is_last, last.is_last, padded_shape(last.data)) == (False, True, (1333, 1333))
    assert not worst(tree, 'mmdet', generation, size=4, last_batch=2).is_last  # it is smaller
    tree['train_dataloader']['batch_sampler'] = None
    assert padded_shape(worst(tree, 'mmdet', generation).data) == (1333, 1333)
    crowded = worst(tree, 'mmdet', generation, lucky=True)
    assert (sorted(padded_shape(crowded.data)), crowded.objects) == ([417, 1333], (10, 1))
    usual = worst(tree, 'mmdet', generation, facts=replace(PHOTOS, objects=1), lucky=True)
    assert padded_shape(usual.data) == (800, 800)  # no file has the shape that fills the scale
    assert sorted(padded_shape(worst(tree, 'mmdet', generation, size=1).data)) == [800, 1333]


@pytest.mark.in_stack('mmengine')
def test_cached_mixing_and_a_larger_second_stage(generation):
    tree = stock('mmdet', generation, 'rtmdet/rtmdet_l_8xb32-300e_coco.py')
    assert len(boxes_of(worst(tree, 'mmdet', generation))[0]) == 80
    mixup = next(s for s in dataset_of(tree)['pipeline'] if s['type'] == 'CachedMixUp')
    mixup.update(prob=0.01, max_cached_images=2)
    assert len(boxes_of(worst(tree, 'mmdet', generation))[0]) == 80
    for step in tree['custom_hooks'][1]['switch_pipeline']:
        step.update({key: (960, 960) for key in ('scale', 'crop_size', 'size') if key in step})
    found = batches(tree, 'mmdet', generation)
    assert [(padded_shape(batch.data), len(boxes_of(batch)[0])) for batch in found] == [
        ((960, 960), 10),
        ((640, 640), 80),
    ]


@pytest.mark.in_stack('mmengine')
def test_a_batch_resize_favours_the_shape_that_fills_it(generation):
    tree = stock('mmdet', generation, 'crowddet/crowddet-rcnn_r50_fpn_8xb2-30e_crowdhuman.py')
    height, width = padded_shape(worst(tree, 'mmdet', generation).data)
    assert abs(max(height, width) / min(height, width) - 1400 / 800) < 0.01


@pytest.mark.in_stack('mmengine')
def test_semi_supervised_sources_keep_their_ratio(generation):
    name = 'soft_teacher/soft-teacher_faster-rcnn_r50-caffe_fpn_180k_semi-0.1-coco.py'
    data = worst(stock('mmdet', generation, name), 'mmdet', generation, facts=SQUARE, size=5).data
    present = {branch: [x is not None for x in some] for branch, some in data['inputs'].items()}
    assert present['sup'] == [True, False, False, False, False]
    assert present['unsup_student'] == present['unsup_teacher'] == [False, True, True, True, True]
    assert data['inputs']['unsup_student'][1].shape == (3, 1200, 1200)
    assert len(data['data_samples']['sup'][0].gt_instances) == 10


@pytest.mark.in_stack('mmengine')
def test_the_result_cap_reaches_the_validation_batch(generation):
    tree = stock('mmdet', generation, MASK_RCNN)
    facts = DataFacts(((2000, 1500),), 1, '')

    def original():
        return worst(tree, 'mmdet', generation, 'val', facts, 1).data['data_samples'][0].ori_shape

    assert original() == (1500, 2000)
    tree['custom_hooks'] = [dict(type='ValCapHook', max_edge=1000)]
    assert original() == (750, 1000)


@pytest.mark.parametrize(
    ('package', 'config'),
    [('mmseg', ADE), ('mmdet', MASK_RCNN), ('mmdet', YOLOX)],  # YOLOX pads all to one square
)
def test_validation_varies_with_the_files_where_results_take_their_size(
    generation, package, config
):
    tree = stock(package, generation, config)

    def varying(*sizes):
        facts = DataFacts(sizes, 1, '')
        return {batch.varying for batch in batches(tree, package, generation, 'val', facts, 1)}

    assert varying((800, 600)) == {False}
    assert varying((800, 600), (400, 300)) == {True}
