"""Cases that hold in both generations."""

import random
from dataclasses import replace
from random import choice

import numpy as np
import torch
from batch_tools import (
    PHOTOS,
    batches,
    boxes_of,
    dataset_of,
    detector,
    enter,
    padded_shape,
    register,
    stock,
    worst,
    write_coco,
)

from mmfit.core.errors import ModelError
from mmfit.core.job import DataFacts
from mmfit.runtime.batches import largest_augments

MASK_RCNN = ('mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', 'mask_rcnn/mask_rcnn_r50_fpn_1x_coco.py')
YOLOX = ('yolox/yolox_s_8xb8-300e_coco.py', 'yolox/yolox_s_8x8_300e_coco.py')
ADE = (
    'pspnet/pspnet_r50-d8_4xb4-80k_ade20k-512x512.py',
    'pspnet/pspnet_r50-d8_512x512_80k_ade20k.py',
)
SQUARE = DataFacts(((100, 100),), 10, '')


def refusal(*arguments, **options):
    try:
        batches(*arguments, **options)
    except ModelError as error:
        return str(error)
    raise AssertionError('it was not refused')


def choice_resize(generation, scales, **more):
    if generation == 'mmengine':
        return dict(type='RandomChoiceResize', scales=scales, keep_ratio=True)
    return dict(type='Resize', img_scale=scales, multiscale_mode='value', keep_ratio=True, **more)


def case_real_dataset_reaches_the_worst_batch_and_never_passes_it(generation):
    sizes = ((96, 48), (64, 64))
    scales = [(80, 48), (80, 32), (64, 40)]
    crop = dict(type='RandomCrop', crop_type='absolute_range', crop_size=(30, 33))
    policies = [
        [choice_resize(generation, scales)],
        [
            choice_resize(generation, [(400, 40)]),
            {**crop, 'allow_negative_crop': True},
            choice_resize(generation, scales, override=True),
        ],
    ]
    step = dict(type='AutoAugment', policies=policies)
    tree = detector(generation, step, masks=True, ann_file=write_coco(sizes, 3))
    batch = worst(tree, 'mmdet', generation, facts=DataFacts(sizes, 3, ''))

    if generation == 'mmengine':
        from mmdet.registry import DATASETS
        from mmengine.dataset import pseudo_collate as collate

        dataset = DATASETS.build({**dataset_of(tree), 'data_prefix': dict(img='')})
    else:
        from mmcv.parallel import collate as legacy_collate
        from mmdet.datasets import build_dataset

        def collate(samples):
            return legacy_collate(samples, len(samples))

        dataset = build_dataset(dataset_of(tree))
    np.random.seed(0)
    samples = [dataset[index % 2] for index in range(300)]
    real = collate(samples)
    # A crop of 33 x 30 is portrait, and the resize after it makes it 53 high.
    assert padded_shape(real) == padded_shape(batch.data) == (53, 80)
    assert {key: type(value) for key, value in real.items()} == {
        key: type(value) for key, value in batch.data.items()
    }
    if generation == 'mmengine':
        mine, theirs = batch.data['data_samples'][0], real['data_samples'][0]
        assert set(mine.all_keys()) == set(theirs.all_keys())
        assert {k: type(v) for k, v in mine.gt_instances.items()} == {
            k: type(v) for k, v in theirs.gt_instances.items()
        }


def case_objects_are_varied_valid_and_all_there(generation):
    facts = DataFacts(PHOTOS.image_sizes, 40, '', images=100, annotations=400)
    batch = worst(stock('mmdet', generation, MASK_RCNN), 'mmdet', generation, facts=facts, size=3)
    assert padded_shape(batch.data) == (800, 1333 if generation == 'mmengine' else 1344)
    assert batch.varying
    boxes = boxes_of(batch)
    assert [len(rows) for rows in boxes] == [40, 12, 12]
    sides = (boxes[0][:, 2:] - boxes[0][:, :2]).prod(1).sqrt()
    assert 4 <= sides.min() < 32 and sides.max() > 400
    assert boxes[0].min() >= 0 and boxes[0][:, 0].max() > 1000
    assert boxes[1].data_ptr() != boxes[2].data_ptr()  # models change boxes in place
    if generation == 'mmengine':
        masks = batch.data['data_samples'][0].gt_instances.masks
    else:
        masks = batch.data['gt_masks'].data[0][0]
    assert np.allclose(np.sqrt(masks.areas), sides, atol=2)


def case_crops_and_filters_lose_no_object(generation):
    steps = [
        dict(type='RandomCrop', crop_size=(40, 40), recompute_bbox=True),
        dict(type='FilterAnnotations', min_gt_bbox_wh=(16, 16)),
    ]
    batch = worst(detector(generation, *steps, masks=True), 'mmdet', generation)
    assert padded_shape(batch.data) == (40, 40)
    assert [len(rows) for rows in boxes_of(batch)] == [10, 10]
    assert not batch.varying


def case_mosaic_and_mixup_multiply_the_objects(generation):
    batch = worst(stock('mmdet', generation, YOLOX), 'mmdet', generation)
    assert padded_shape(batch.data) == (640, 640)
    assert len(boxes_of(batch)[0]) == 50
    sparse = DataFacts(PHOTOS.image_sizes, 40, '', images=100, annotations=100)
    tree = stock('mmdet', generation, YOLOX)
    assert worst(tree, 'mmdet', generation, facts=sparse).objects == (40 + 4 * 10, 5 * 10)
    given = replace(sparse, objects_given=True)
    assert worst(tree, 'mmdet', generation, facts=given).objects == (200, 200)


def case_very_many_masks_share_one_bitmap(generation):
    facts = DataFacts(((1000, 1000),), 900, '')
    data = worst(detector(generation, masks=True), 'mmdet', generation, facts=facts).data
    if generation == 'mmengine':
        masks = data['data_samples'][1].gt_instances.masks
    else:
        masks = data['gt_masks'].data[0][1]
    padded = masks.pad((1024, 1024)).masks
    assert padded.shape == (900, 1024, 1024) and padded.strides[0] == 0


def case_copy_paste_adds_up_to_its_limit(generation):
    inner = dataset_of(detector(generation, masks=True))
    tree = detector(generation, masks=True)
    outer = [dict(type='CopyPaste', max_num_pasted=5), *inner['pipeline'][2:]]
    dataset_of(tree).update(
        type='MultiImageMixDataset',
        dataset={**inner, 'pipeline': inner['pipeline'][:2]},
        pipeline=outer,
    )
    assert len(boxes_of(worst(tree, 'mmdet', generation, facts=SQUARE))[0]) == 14


def case_the_largest_of_concatenated_and_repeated_datasets_wins(generation):
    small, large = (
        dataset_of(detector(generation, choice_resize(generation, [(edge, edge)])))
        for edge in (64, 96)
    )
    tree = detector(generation)
    dataset_of(tree).update(
        type='ConcatDataset', datasets=[small, dict(type='RepeatDataset', times=2, dataset=large)]
    )
    assert padded_shape(worst(tree, 'mmdet', generation, facts=SQUARE).data) == (96, 96)


def case_a_rare_custom_enlargement_is_found(generation):
    class RareZoom:
        def __call__(self, results):
            if np.random.rand() < 1e-6:
                factor = choice([1, 3, 2])
                results['img'] = results['img'].repeat(factor, 0).repeat(factor, 1)
            return results

    tree = detector(generation, register(generation, RareZoom))
    batch = worst(tree, 'mmdet', generation, facts=SQUARE)
    assert padded_shape(batch.data) == (300, 300)
    assert batch.warnings == ()


def case_randomness_that_cannot_be_steered_is_reported(generation):
    class TorchZoom:
        def __call__(self, results):
            results['img'] = results['img'].repeat(int(torch.randint(1, 4, ())), 0)
            return results

    tree = detector(generation, register(generation, TorchZoom))
    batch = worst(tree, 'mmdet', generation, facts=SQUARE)
    assert padded_shape(batch.data) == (300, 100)
    assert 'TorchZoom' in batch.warnings[0]


def case_a_custom_cap_on_objects_is_respected(generation):
    class KeepFour:
        def __call__(self, results):
            for key in {'gt_bboxes', 'gt_labels', 'gt_bboxes_labels', 'gt_ignore_flags'}:
                if key in results:
                    results[key] = results[key][:4]
            return results

    tree = detector(generation, register(generation, KeepFour))
    assert len(boxes_of(worst(tree, 'mmdet', generation, facts=SQUARE))[0]) == 4


def case_a_custom_loader_gets_a_real_file(generation):
    class LoadWithPillow:
        def __call__(self, results):
            from PIL import Image

            image = np.array(Image.open(results.get('img_path') or results['img_info']['filename']))
            return {**results, 'img': image, 'img_shape': image.shape, 'ori_shape': image.shape[:2]}

    tree = detector(generation)
    dataset_of(tree)['type'] = 'NotRegisteredDataset'
    dataset_of(tree)['pipeline'][0] = register(generation, LoadWithPillow)
    facts = DataFacts(((90, 70),), 2, '')
    assert padded_shape(worst(tree, 'mmdet', generation, facts=facts).data) == (70, 90)


def case_an_absent_step_is_reported_or_refused(generation):
    tree = detector(generation, dict(type='AddFog', density=0.5))
    assert 'AddFog was not run' in worst(tree, 'mmdet', generation, facts=SQUARE).warnings[0]
    tree = detector(generation, dict(type='MyAugment', img_scale=(900, 900)))
    assert 'MyAugment could not be built' in refusal(tree, 'mmdet', generation)
    tree = detector(generation, dict(type='RandomFlip', chance=1))
    assert 'Correct its arguments' in refusal(tree, 'mmdet', generation)


def case_albumentations_set_the_size_without_their_package(generation):
    crop = dict(type='RandomResizedCrop', height=160, width=128, p=0.1)
    tree = detector(generation, dict(type='Albu', transforms=[dict(type='Blur'), crop]))
    assert padded_shape(worst(tree, 'mmdet', generation, facts=SQUARE).data) == (160, 128)


def case_a_failing_step_is_named_and_nothing_stays_patched(generation):
    import cv2
    import mmcv

    class NeedsDepth:
        def __call__(self, results):
            return {**results, 'img': results['depth']}

    def patched():
        return cv2.resize, mmcv.imfrombytes, np.random.randint, random.choice, choice

    def draws():
        return random.random(), np.random.rand(), float(torch.rand(()))

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    before = patched()
    seed()
    expected = draws()
    seed()
    message = refusal(detector(generation, register(generation, NeedsDepth)), 'mmdet', generation)
    worst(detector(generation, choice_resize(generation, [(70, 70)])), 'mmdet', generation)
    assert 'NeedsDepth' in message and "'depth'" in message
    assert draws() == expected
    assert patched() == before


def case_proposals_are_loaded(generation):
    names = ('fast_rcnn/fast-rcnn_r50_fpn_1x_coco.py', 'fast_rcnn/fast_rcnn_r50_fpn_1x_coco.py')
    data = worst(stock('mmdet', generation, names), 'mmdet', generation, facts=SQUARE).data
    legacy = generation == 'mmcv1'
    assert (
        len(data['proposals'].data[0][0] if legacy else data['data_samples'][0].proposals) == 2000
    )


def semantic_map(data):
    if 'gt_semantic_seg' in data:
        return data['gt_semantic_seg'].data[0][0]
    return data['data_samples'][0].gt_sem_seg.values()[0]


def case_panoptic_maps_hold_things_and_stuff(generation):
    names = (
        'panoptic_fpn/panoptic-fpn_r50_fpn_1x_coco.py',
        'panoptic_fpn/panoptic_fpn_r50_fpn_1x_coco.py',
    )
    batch = worst(stock('mmdet', generation, names), 'mmdet', generation, facts=SQUARE)
    labels = semantic_map(batch.data).unique()
    assert labels.min() < 80 <= labels.max() < 133
    assert batch.objects == (10, 10)


def case_segmentation_maps_hold_many_classes_and_no_ignored_pixel(generation):
    tree = stock('mmseg', generation, ADE)
    for objects, classes in ((0, 30), (60, 60), (999, 150)):
        batch = worst(tree, 'mmseg', generation, facts=DataFacts(((600, 100),), objects, ''))
        labels = semantic_map(batch.data).unique()
        assert len(labels) == classes and labels.max() < 150
    assert padded_shape(batch.data) == (512, 512)
    assert not batch.varying


def case_validation_has_the_largest_input_and_the_largest_file(generation):
    facts = DataFacts(((1500, 1400), (800, 200)), 0, '')
    found = batches(stock('mmseg', generation, ADE), 'mmseg', generation, 'val', facts, 1)
    if generation == 'mmengine':
        metas = [batch.data['data_samples'][0].metainfo for batch in found]
    else:
        metas = [batch.data['img_metas'][0].data[0][0] for batch in found]
    assert metas[0]['img_shape'][:2] == (512, 2048)
    assert metas[1]['ori_shape'][:2] == (1400, 1500)


def case_a_huge_batch_shares_its_pixels(generation):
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


def case_multi_label_classifiers_get_multi_label_targets(generation):
    package = 'mmcls' if generation == 'mmcv1' else 'mmpretrain'
    tree = stock(package, generation, 'csra/resnet101-csra_1xb16_voc07-448px.py')
    data = worst(tree, package, generation).data
    labels = data['gt_label'][0] if generation == 'mmcv1' else data['data_samples'][0].gt_label
    assert labels.shape == (20,)


def case_resizing_inside_the_model_is_pinned_to_its_largest(generation):
    from mmfit.config.native import to_native

    tree = stock('mmdet', generation, YOLOX)
    data = worst(tree, 'mmdet', generation, size=1).data
    model = to_native(tree, generation).model
    enter('mmdet', generation)
    if generation == 'mmengine':
        from mmdet.registry import MODELS

        module = MODELS.build(model.data_preprocessor)

        def size():
            return module(data, True)['inputs'].shape[-2:]

        with largest_augments(module):
            assert size() == size() == (800, 800)
        assert module.batch_augments[0]._input_size is None
    else:
        from mmdet.models import build_detector

        module = build_detector(model)
        with largest_augments(module):
            assert module._preprocess(data['img'].data[0], [])[0].shape[-2:] == (800, 800)
        assert module._preprocess(data['img'].data[0], [])[0].shape[-2:] == (640, 640)


def case_mixup_is_chosen_over_cheaper_mixes(generation):
    module = torch.nn.Module()
    images = torch.arange(8.0).reshape(8, 1, 1, 1).repeat(1, 3, 8, 8)
    if generation == 'mmengine':
        from mmpretrain.models import RandomBatchAugment

        mixes = [dict(type='CutMix', alpha=1.0), dict(type='Mixup', alpha=9.0)]
        module.batch_augments = mixer = RandomBatchAugment(mixes, [0.5, 0.01])
        labels = torch.eye(8)
    else:
        from mmcls.models.utils import Augments

        mixes = [('BatchCutMix', 1.0, 0.5), ('BatchMixup', 9.0, 0.01)]
        mixes = [dict(type=t, alpha=alpha, prob=p, num_classes=8) for t, alpha, p in mixes]
        module.augments = mixer = Augments(mixes)
        labels = torch.arange(8)
    torch.manual_seed(0), np.random.seed(0)
    with largest_augments(module):
        for _ in range(5):
            assert (mixer(images.clone(), labels)[0] % 1 > 0).any()  # blended, not pasted
