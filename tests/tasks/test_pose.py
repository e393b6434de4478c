"""Worst batches and levers of mmpose's own configs."""

import pytest

from mmfit.config.native import to_native
from mmfit.core.job import DataFacts, LoadedConfig, Target
from mmfit.core.results import Estimate, HostEstimate, PhaseEstimate
from mmfit.core.tree import lookup
from mmfit.levers import train_size
from mmfit.levers.base import Situation, Unavailable
from mmfit.runtime.trained_model import add_late_losses
from mmfit.worker.framework import import_package
from mmfit.worker.steps.building import build_model
from tests.config.tiny_poses import KEYPOINTS, METAINFO, tiny_pose
from tests.levers.offers import values
from tests.support.pipelines import batches, enter, padded_shape, refusal, stock, worst

pytestmark = pytest.mark.in_stack('mmengine')
MMPOSE = ('mmpose', 'mmengine')
RTMO = 'body_2d_keypoint/rtmo/body7/rtmo-s_8xb32-600e_body7-640x640.py'
CID = 'body_2d_keypoint/cid/coco/cid_hrnet-w32_8xb20-140e_coco-512x512.py'
FIVE = DataFacts(((320, 240),), 5, '', objects_basis='bound')


@pytest.fixture(autouse=True)
def imported():
    import_package(*MMPOSE)


def test_a_top_down_sample_has_the_keypoints_of_its_metainfo():
    tree = tiny_pose('heatmaps')
    train, val = (worst(tree, *MMPOSE, phase) for phase in ('train', 'val'))
    assert padded_shape(train.data) == padded_shape(val.data) == (64, 64)
    assert train.data['data_samples'][0].gt_fields.heatmaps.shape == (KEYPOINTS, 16, 16)
    assert val.data['data_samples'][0].flip_indices == [0, 1, 2]
    assert not (train.varying or train.has_objects or train.warnings)


def test_a_combined_dataset_gives_the_keypoints_that_its_parts_are_converted_to():
    tree = tiny_pose('heatmaps')
    converter = dict(type='KeypointConverter', num_keypoints=KEYPOINTS, mapping=[(13, 0)])
    parts = [dict(type=name, pipeline=[converter]) for name in ('AicDataset', 'MpiiDataset')]
    steps = tree['train_dataloader']['dataset']['pipeline']
    steps.insert(2, dict(type='RandomFlip', prob=1.0))
    combined = dict(type='CombinedDataset', metainfo=METAINFO, datasets=parts, pipeline=steps)
    tree['train_dataloader']['dataset'] = combined
    assert len(worst(tree, *MMPOSE).data['data_samples'][0].gt_fields.heatmaps) == KEYPOINTS


def test_a_missing_metainfo_file_is_named():
    tree = tiny_pose('heatmaps')
    tree['train_dataloader']['dataset']['metainfo'] = dict(from_file='configs/ears.py')
    assert 'configs/ears.py' in refusal(tree, *MMPOSE)


def test_mosaic_and_mixup_bring_the_instances_of_five_images_each_in_its_own_place():
    batch = max(batches(stock(*MMPOSE, RTMO), *MMPOSE, facts=FIVE), key=lambda it: it.objects)
    labels = batch.data['data_samples'][0].gt_instance_labels
    assert labels.keypoints.shape == (25, 17, 2)
    assert len(labels.bboxes.unique(dim=0)) == 25
    assert (labels.keypoints >= labels.bboxes[:, None, :2]).all()
    assert (labels.keypoints <= labels.bboxes[:, None, 2:]).all()


@pytest.mark.exhaustive
def test_each_instance_has_its_own_heatmaps():
    sample = worst(stock(*MMPOSE, CID), *MMPOSE, facts=FIVE).data['data_samples'][0]
    assert len(sample.gt_instance_labels.instance_coords) == 5
    assert sample.gt_fields.instance_heatmaps.shape == (5 * 17, 128, 128)


def test_the_mode_switch_hooks_have_had_their_say():
    tree = stock(*MMPOSE, RTMO)
    enter(*MMPOSE)
    model = build_model(to_native(tree, 'mmengine'), LoadedConfig(tree, *MMPOSE))
    assert not (model.head.use_aux_loss or model.head.proxy_target_cc)
    add_late_losses(model, tree)
    assert model.head.use_aux_loss and model.head.proxy_target_cc
    assert model.head.loss_mle.loss_weight == 5


def smallest(config):
    step = PhaseEstimate(1000, 1000, (2, 3, 640, 640), {}, {})
    before = Estimate('', *MMPOSE, Target(), step, None, HostEstimate(0))
    return config.edited(train_size.options(Situation(config, before, None))[-1].change.edits)


def test_train_size_leaves_a_codec_alone():
    with pytest.raises(Unavailable, match='DecoupledHeatmap is built for one input size'):
        smallest(LoadedConfig(stock(*MMPOSE, CID), *MMPOSE))


def test_train_size_shrinks_a_mosaic_with_its_warp_and_the_random_sizes():
    config = LoadedConfig(stock(*MMPOSE, RTMO), *MMPOSE)
    half = smallest(config)
    (scale,) = values(half, 'train', 'Mosaic', 'img_scale')
    assert values(half, 'train', 'BottomupRandomAffine', 'input_size') == [scale] * 2
    assert scale == (320, 320)
    sizes = ('model', 'data_preprocessor', 'batch_augments', 0, 'random_size_range')
    assert lookup(half.tree, *sizes) == (256, 416)  # from 480 and 800, in steps of 32
