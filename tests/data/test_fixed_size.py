"""Headers are sampled only where a file's size cannot reach the batch."""

import pytest

from mmfit.core.job import Workload
from mmfit.data import data_facts, images
from mmfit.data.fixed_size import gives_one_size
from mmfit.data.locations import find_sources
from tests.config.config_samples import mmcv1
from tests.data.annotated import photo

EDGE, CROP = dict(type='ResizeEdge', scale=64), dict(type='CenterCrop', crop_size=56)
RANDOM, ADAPTIVE = dict(type='RandomResizedCrop', scale=56), dict(type='Resize', size=(64, -1))
PIPELINES = {
    'mmengine': [
        (True, [EDGE, CROP]),
        (True, [RANDOM, dict(type='RandomFlip', prob=0.5), EDGE]),
        (True, [dict(type='Resize', scale=56)]),
        (True, [dict(type='EfficientNetCenterCrop', crop_size=56)]),
        (True, [dict(type='RandomCrop', crop_size=56, pad_if_needed=True)]),
        (False, []),
        (False, [EDGE]),
        (False, [CROP]),
        (False, [CROP, EDGE]),
        (False, [{**EDGE, 'edge': 'long'}, CROP]),
        (False, [EDGE, {**CROP, 'crop_size': (56, 100)}]),
        (False, [dict(type='Resize', scale=(64, 64), keep_ratio=True)]),
        (False, [dict(type='Resize', scale_factor=0.5)]),
    ],
    'mmcv1': [
        (True, [ADAPTIVE, CROP]),
        (True, [dict(type='Resize', size=56)]),
        (True, [dict(type='RandomResizedCrop', size=56)]),
        (True, [{**CROP, 'efficientnet_style': True}]),
        (False, [ADAPTIVE]),
        (False, [{**ADAPTIVE, 'adaptive_side': 'height'}, CROP]),
    ],
}


@pytest.mark.in_stack('mmengine', 'mmcv1')
def test_the_real_transforms_agree(generation):
    import numpy as np

    if generation == 'mmcv1':
        from mmcls.datasets import PIPELINES as TRANSFORMS
    else:
        from mmpretrain.registry import TRANSFORMS

    scope = {} if generation == 'mmcv1' else {'_scope_': 'mmpretrain'}
    for is_fixed, steps in PIPELINES[generation]:
        shapes = set()
        for shape in ((40, 50), (250, 4000), (700, 30), (300, 300)):
            sample = dict(img=np.zeros((*shape, 3), np.uint8))
            for step in steps:
                sample = TRANSFORMS.build(dict(step, **scope))(sample)
            shapes.add(sample['img'].shape)
        assert gives_one_size(steps) == (len(shapes) == 1) == is_fixed, steps


@pytest.mark.parametrize(
    ('steps', 'switched', 'is_sampled'),
    [
        ([EDGE, CROP], None, True),
        ([EDGE], None, False),
        ([dict(type='MyTiles'), RANDOM], None, False),
        ([RANDOM, dict(type='MyResizeBack')], None, False),
        ([dict(type='RandomApply', transforms=[RANDOM])], None, False),
        ([RANDOM], [EDGE], False),
    ],
)
def test_one_odd_file_among_many(own_cache, monkeypatch, steps, switched, is_sampled):
    monkeypatch.setattr(images, 'SAMPLE_OF_FIXED_SIZE', 2)
    for index in range(6):
        photo(f'img/{index}.png', *((4000, 250) if index == 4 else (64, 48)))
    data = dict(train=dict(type='CustomDataset', data_prefix='img', pipeline=steps))
    config = mmcv1('mmcls', data, custom_hooks=[dict(switch_pipeline=switched)])
    lines = []
    found = data_facts(config, 'train', Workload(), lines.append)
    assert ('sampled' in found.source) == is_sampled
    assert found.image_sizes[0] == ((64, 48) if is_sampled else (4000, 250))
    assert lines[-1].endswith('100%')


@pytest.mark.parametrize(
    ('package', 'generation', 'file'),
    [
        ('mmcls', 'mmcv1', 'swin_transformer/swin-tiny_16xb64_in1k.py'),
        ('mmpretrain', 'mmengine', 'swin_transformer/swin-tiny_16xb64_in1k.py'),
    ],
)
def test_stock_imagenet_pipelines_are_sampled(load_stock, package, generation, file):
    config = load_stock(package, generation, file)
    assert [it.fixed_size for at in ('train', 'val') for it in find_sources(config, at)] == [
        True
    ] * 2
