"""Cases for what only the mmengine generation has."""

from batch_cases_both import MASK_RCNN, SQUARE, refusal
from batch_tools import batches, boxes_of, dataset_of, padded_shape, stock, worst

from mmfit.core.job import DataFacts


def case_portrait_meets_landscape_when_nothing_groups_them(generation):
    tree = stock('mmdet', generation, MASK_RCNN)
    grouped = worst(tree, 'mmdet', generation)
    assert padded_shape(grouped.data) == (800, 1333)
    assert round(grouped.leftover_ratio, 2) == round(1333 / 800, 2)
    assert 'last batch of an epoch' in grouped.assumptions[0]
    tree['train_dataloader']['batch_sampler'] = None
    assert padded_shape(worst(tree, 'mmdet', generation).data) == (1333, 1333)
    assert sorted(padded_shape(worst(tree, 'mmdet', generation, size=1).data)) == [800, 1333]


def case_cached_mixing_and_a_larger_second_stage(generation):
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


def case_a_batch_resize_favours_the_shape_that_fills_it(generation):
    tree = stock('mmdet', generation, 'crowddet/crowddet-rcnn_r50_fpn_8xb2-30e_crowdhuman.py')
    height, width = padded_shape(worst(tree, 'mmdet', generation).data)
    assert abs(max(height, width) / min(height, width) - 1400 / 800) < 0.01


def case_semi_supervised_sources_keep_their_ratio(generation):
    name = 'soft_teacher/soft-teacher_faster-rcnn_r50-caffe_fpn_180k_semi-0.1-coco.py'
    data = worst(stock('mmdet', generation, name), 'mmdet', generation, facts=SQUARE, size=5).data
    present = {branch: [x is not None for x in some] for branch, some in data['inputs'].items()}
    assert present['sup'] == [True, False, False, False, False]
    assert present['unsup_student'] == present['unsup_teacher'] == [False, True, True, True, True]
    assert data['inputs']['unsup_student'][1].shape == (3, 1200, 1200)
    assert len(data['data_samples']['sup'][0].gt_instances) == 10


def case_text_prompts_are_the_class_names(generation):
    name = 'glip/glip_atss_swin-t_a_fpn_dyhead_16xb2_ms-2x_funtune_coco.py'
    batch = worst(stock('mmdet', generation, name), 'mmdet', generation, facts=SQUARE)
    text = batch.data['data_samples'][0].text
    assert len(text) == 80 and text[0] == 'person'


def case_video_pipelines_are_refused(generation):
    name = 'masktrack_rcnn/masktrack-rcnn_mask-rcnn_r50_fpn_8xb1-12e_youtubevis2019.py'
    assert 'video' in refusal(stock('mmdet', generation, name), 'mmdet', generation)


def case_the_result_cap_reaches_the_validation_batch(generation):
    tree = stock('mmdet', generation, MASK_RCNN)
    facts = DataFacts(((2000, 1500),), 1, '')

    def original():
        return worst(tree, 'mmdet', generation, 'val', facts, 1).data['data_samples'][0].ori_shape

    assert original() == (1500, 2000)
    tree['custom_hooks'] = [dict(type='ValCapHook', max_edge=1000)]
    assert original() == (750, 1000)
