"""mmpose 0.x."""

import pytest

from mmfit.config import dialect_for
from mmfit.config.detect import detect
from mmfit.core.job import LoadedConfig
from mmfit.worker.framework import import_package
from mmfit.worker.tracing import trace
from tests.support.pipelines import refusal, stock, worst

pytestmark = pytest.mark.in_stack('mmcv1')
MMPOSE = ('mmpose', 'mmcv1')
BODY = 'body/2d_kpt_sview_rgb_img'


def config(relative):
    import_package(*MMPOSE)
    return stock(*MMPOSE, f'{BODY}/{relative}')


def test_a_top_down_batch_has_the_sizes_of_its_data_cfg():
    tree = config('topdown_heatmap/mpii/res50_mpii_256x256.py')
    assert detect(tree) == MMPOSE
    data = worst(tree, *MMPOSE).data
    assert (data['img'].shape, data['target'].shape) == ((2, 3, 256, 256), (2, 16, 64, 64))
    assert dialect_for(LoadedConfig(tree, *MMPOSE)).settings().find_unused_parameters


@pytest.mark.exhaustive
def test_validation_decodes_a_batch_and_follows_the_stock_dataset():
    tree = config('topdown_heatmap/coco/res50_coco_256x192.py')
    tree['model']['backbone'].update(depth=18, stem_channels=4, base_channels=4)
    tree['model']['keypoint_head'].update(in_channels=32, num_deconv_filters=(4, 4, 4))
    facts = dict(image_sizes=((300, 300),), objects=1, source='')
    settings = dict(train_batch=2, val_batch=2)
    (step,) = trace(LoadedConfig(tree, *MMPOSE), (), 'val', facts, settings, (1, 13), (8, 0), False)
    assert (step['input_shape'], step['unfollowed']) == ([2, 3, 256, 192], [])


def test_bottom_up_models_have_no_synthetic_samples():
    tree = config('associative_embedding/coco/res50_coco_512x512.py')
    assert detect(tree) == MMPOSE
    assert 'only of top-down' in refusal(tree, *MMPOSE)
