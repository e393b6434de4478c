"""What train-size writes. Nothing here traces a model."""

import pytest

from mmfit.levers import train_size
from mmfit.levers.base import Unavailable
from tests.levers.offers import PSPNET, values


def test_train_size_keeps_mosaic_border_padding_and_batch_resize_in_step(load_stock, fitted):
    config = load_stock('mmdet', 'mmengine', 'yolox/yolox_s_8xb8-300e_coco.py')
    _, half = fitted(train_size, config)[-1]
    for name, key in [('Mosaic', 'img_scale'), ('MixUp', 'img_scale'), ('Resize', 'scale')]:
        assert values(half, 'train', name, key) == [(320, 320)]
    assert values(half, 'train', 'RandomAffine', 'border') == [(-160, -160)]
    (resize,) = half.tree['model']['data_preprocessor']['batch_augments']
    assert resize['random_size_range'] == (256, 416)
    assert half.tree['val_dataloader'] == config.tree['val_dataloader']


def test_train_size_reaches_the_resize_inside_mmdet_2_yolox(load_stock, fitted):
    _, half = fitted(train_size, load_stock('mmdet', 'mmcv1', 'yolox/yolox_s_8x8_300e_coco.py'))[-1]
    assert half.tree['model']['input_size'] == (320, 320)
    assert half.tree['model']['random_size_range'] == (8, 13)


def test_train_size_reaches_the_second_stage_pipeline(load_stock, fitted):
    config = load_stock('mmdet', 'mmengine', 'rtmdet/rtmdet_l_8xb32-300e_coco.py')
    _, half = fitted(train_size, config)[-1]
    assert values(half, 'train', 'Pad', 'size') == [(320, 320), (320, 320)]


def test_train_size_shrinks_the_preprocessors_padding_with_the_crop(load_stock, fitted):
    for _, config in fitted(train_size, load_stock(*PSPNET)):
        (crop,) = values(config, 'train', 'RandomCrop', 'crop_size')
        assert config.tree['model']['data_preprocessor']['size'] == crop
        assert crop[0] < 769 and crop[0] % 32 == 1


def test_train_size_refuses_a_model_built_for_one_size(load_stock, fitted):
    with pytest.raises(Unavailable, match='one input size'):
        fitted(train_size, load_stock('mmdet', 'mmengine', 'ssd/ssd300_coco.py'))
