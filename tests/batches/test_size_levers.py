"""What train-size and val-cap write. Nothing here traces a model."""

import pytest

from mmfit.config.pipelines import pipeline_paths, result_cap
from mmfit.core.job import Card, Target, Workload
from mmfit.core.results import Estimate, HostEstimate, PhaseEstimate
from mmfit.core.tree import Edit, lookup, type_name, walk
from mmfit.estimation.estimator import Estimator
from mmfit.levers import train_size, val_cap
from mmfit.levers.base import Situation, Unavailable
from mmfit.levers.sizes import Shrink

MASK2FORMER = ('mmdet', 'mmengine', 'mask2former/mask2former_r50_8xb2-lsj-50e_coco.py')
FASTER_RCNN = ('mmdet', 'mmengine', 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py')
PSPNET = ('mmseg', 'mmengine', 'pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-769x769.py')


@pytest.fixture(scope='module')
def load(workers, stock_config):
    return lambda *name: workers.load(stock_config(*name))


@pytest.fixture
def fitted(workers):
    """Each option of a lever, with the config that it leads to."""

    def offer(lever, config, val_mib=1000, image_size=(640, 480)):
        target = Target(Card('24 GiB', 24576))
        train = PhaseEstimate(1000, 1000, (2, 3, 800, 1344), {}, {})
        val = PhaseEstimate(val_mib, val_mib, (1, 3, 800, 1067), {}, {})
        before = Estimate(
            '', config.package, config.generation, target, train, val, HostEstimate(0)
        )
        estimator = Estimator(workers, target, Workload(image_size, 10))
        options = lever.options(Situation(config, before, estimator))
        assert all(option.change.changes_results for option in options)
        return [(option, config.edited(option.change.edits)) for option in options]

    return offer


def values(config, phase, name, key):
    paths = pipeline_paths(config.tree, config.generation, phase)
    steps = [node for path in paths for _, node in walk(lookup(config.tree, *path))]
    return [step[key] for step in steps if type_name(step) == name and key in step]


@pytest.mark.parametrize(
    ('before', 'after'),
    [
        ((1333, 800), (672, 416)),
        ([(1344, 800)], [(672, 416)]),
        ((769, 769), (385, 385)),
        ((256, -1), (128, -1)),
        ((0.08, 1.0), (0.08, 1.0)),
        (None, None),
    ],
)
def test_sizes_are_halved_to_multiples_of_the_stride(before, after):
    assert Shrink(0.5, 32).sizes(before) == after


def test_train_size_keeps_mosaic_border_padding_and_batch_resize_in_step(load, fitted):
    config = load('mmdet', 'mmengine', 'yolox/yolox_s_8xb8-300e_coco.py')
    _, half = fitted(train_size, config)[-1]
    for name, key in [('Mosaic', 'img_scale'), ('MixUp', 'img_scale'), ('Resize', 'scale')]:
        assert values(half, 'train', name, key) == [(320, 320)]
    assert values(half, 'train', 'RandomAffine', 'border') == [(-160, -160)]
    (resize,) = half.tree['model']['data_preprocessor']['batch_augments']
    assert resize['random_size_range'] == (256, 416)
    assert half.tree['val_dataloader'] == config.tree['val_dataloader']


def test_train_size_reaches_the_resize_inside_mmdet_2_yolox(load, fitted):
    _, half = fitted(train_size, load('mmdet', 'mmcv1', 'yolox/yolox_s_8x8_300e_coco.py'))[-1]
    assert half.tree['model']['input_size'] == (320, 320)
    assert half.tree['model']['random_size_range'] == (8, 13)


def test_train_size_reaches_the_second_stage_pipeline(load, fitted):
    config = load('mmdet', 'mmengine', 'rtmdet/rtmdet_l_8xb32-300e_coco.py')
    _, half = fitted(train_size, config)[-1]
    assert values(half, 'train', 'Pad', 'size') == [(320, 320), (320, 320)]


def test_train_size_shrinks_the_preprocessors_padding_with_the_crop(load, fitted):
    for _, config in fitted(train_size, load(*PSPNET)):
        (crop,) = values(config, 'train', 'RandomCrop', 'crop_size')
        assert config.tree['model']['data_preprocessor']['size'] == crop
        assert crop[0] < 769 and crop[0] % 32 == 1


def test_train_size_refuses_a_model_built_for_one_size(load, fitted):
    with pytest.raises(Unavailable, match='one input size'):
        fitted(train_size, load('mmdet', 'mmengine', 'ssd/ssd300_coco.py'))


def test_val_cap_edits_the_wrapper_that_sets_the_scale_in_val_and_test(load, fitted):
    config = load('mmdet', 'mmcv1', 'mask_rcnn/mask_rcnn_r50_fpn_1x_coco.py')
    option, half = fitted(val_cap, config, 60000, (4000, 3000))[-1]
    assert values(half, 'val', 'MultiScaleFlipAug', 'img_scale') == [(672, 416)] * 2
    assert option.change.keys == ('data.val.pipeline', 'data.test.pipeline')
    assert option.change.why == (
        'validate and test at 51% of the width and height (1333x800 -> 672x416).'
    )
    assert 'no key of this generation' in option.warnings[0]


@pytest.mark.parametrize(
    ('name', 'val_mib', 'image_size'),
    [
        (FASTER_RCNN, 60000, (4000, 3000)),  # boxes are never enlarged
        (MASK2FORMER, 60000, (640, 480)),  # small files
        (MASK2FORMER, 9000, (4000, 3000)),  # it fits
    ],
)
def test_val_cap_needs_no_mmfit_at_run_time_unless_enlarging_overflows(
    load, fitted, name, val_mib, image_size
):
    for _, config in fitted(val_cap, load(*name), val_mib, image_size):
        assert 'mmfit' not in repr(config.tree)
        assert values(config, 'val', 'Resize', 'scale')[0] < (1333, 800)


def test_val_cap_caps_the_results_before_it_touches_the_input(load, fitted):
    options = fitted(val_cap, load(*MASK2FORMER), 60000, (4000, 3000))
    caps = [result_cap(config.tree) for _, config in options]
    assert caps == sorted(caps, reverse=True) and caps[0] < 4000
    option, first = options[0]
    assert option.change.keys == ('custom_imports.imports', 'custom_hooks')
    assert 'must be installed' in option.notes[0]
    _, tighter = fitted(val_cap, first, 60000, (4000, 3000))[0]
    assert [hook['max_edge'] for hook in tighter.tree['custom_hooks']] == [caps[1]]


@pytest.mark.parametrize('resize', [[], [{'type': 'Resize', 'scale': (2048, 1024)}]])
def test_val_cap_leaves_labels_at_the_size_of_the_file(load, fitted, resize):
    path = ('val_dataloader', 'dataset', 'pipeline')
    load_all = [{'type': 'LoadImageFromFile'}, {'type': 'LoadAnnotations'}]
    config = load(*PSPNET).edited([Edit(path, [*load_all, *resize, {'type': 'PackSegInputs'}])])
    _, half = fitted(val_cap, config)[-1]
    steps = lookup(half.tree, *path)
    assert [step['type'] for step in steps[:3]] == [
        'LoadImageFromFile',
        'Resize',
        'LoadAnnotations',
    ]
    assert steps[1].get('scale') == (1024, 512) or steps[1]['scale_factor'] == 0.5
