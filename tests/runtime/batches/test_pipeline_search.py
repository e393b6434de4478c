"""The extremes of stock and custom transforms."""

import random
from dataclasses import replace
from random import choice

import numpy as np
import pytest
import torch

from mmfit.core.job import DataFacts
from tests.support.pipelines import (
    PHOTOS,
    SQUARE,
    YOLOX,
    boxes_of,
    choice_resize,
    dataset_of,
    detector,
    padded_shape,
    refusal,
    register,
    stock,
    worst,
    write_coco,
)

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')


def test_real_dataset_reaches_the_worst_batch_and_never_passes_it(generation, in_tmp_path):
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
        assert set(mine.gt_instances.keys()) == set(theirs.gt_instances.keys())
        assert all(
            isinstance(mine.gt_instances.get(k), type(v)) for k, v in theirs.gt_instances.items()
        )


def test_mosaic_and_mixup_multiply_the_objects(generation):
    batch = worst(stock('mmdet', generation, YOLOX), 'mmdet', generation)
    assert padded_shape(batch.data) == (640, 640)
    assert len(boxes_of(batch)[0]) == 50
    sparse = DataFacts(PHOTOS.image_sizes, 40, '', images=100, annotations=100)
    tree = stock('mmdet', generation, YOLOX)
    batch = worst(tree, 'mmdet', generation, facts=sparse)
    others = batch.objects[1] // 5
    assert 1 < others < 20 and batch.objects == (40 + 4 * others, 5 * others)
    assert f'each other file {others}' in batch.assumptions[-1]
    assert worst(tree, 'mmdet', generation, facts=sparse, lucky=True).objects == (40 + 4, 5)
    if generation == 'mmengine':  # crowded frames of one video follow each other
        tree['train_dataloader']['sampler']['shuffle'] = False
        assert worst(tree, 'mmdet', generation, facts=sparse).objects == (200, 200)
    given = replace(sparse, objects_basis='bound')
    assert worst(tree, 'mmdet', generation, facts=given).objects == (200, 200)


def test_copy_paste_adds_up_to_its_limit(generation):
    inner = dataset_of(detector(generation, masks=True))
    tree = detector(generation, masks=True)
    outer = [dict(type='CopyPaste', max_num_pasted=5), *inner['pipeline'][2:]]
    dataset_of(tree).update(
        type='MultiImageMixDataset',
        dataset={**inner, 'pipeline': inner['pipeline'][:2]},
        pipeline=outer,
    )
    assert len(boxes_of(worst(tree, 'mmdet', generation, facts=SQUARE))[0]) == 14


def test_a_rare_custom_enlargement_is_found(generation):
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


def test_randomness_that_cannot_be_steered_is_reported(generation):
    class TorchZoom:
        def __call__(self, results):
            results['img'] = results['img'].repeat(int(torch.randint(1, 4, ())), 0)
            return results

    tree = detector(generation, register(generation, TorchZoom))
    batch = worst(tree, 'mmdet', generation, facts=SQUARE)
    assert padded_shape(batch.data) == (300, 100)
    assert 'TorchZoom' in batch.warnings[0]


def test_a_custom_cap_on_objects_is_respected(generation):
    class KeepFour:
        def __call__(self, results):
            for key in {'gt_bboxes', 'gt_labels', 'gt_bboxes_labels', 'gt_ignore_flags'}:
                if key in results:
                    results[key] = results[key][:4]
            return results

    tree = detector(generation, register(generation, KeepFour))
    assert len(boxes_of(worst(tree, 'mmdet', generation, facts=SQUARE))[0]) == 4


def test_a_failing_step_is_named_and_nothing_stays_patched(generation):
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
