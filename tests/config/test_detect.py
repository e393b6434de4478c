"""Telling the package and generation."""

import pytest

from mmfit.config.detect import detect, named_modules
from mmfit.core.errors import MMFitError
from mmfit.core.tree import Reference
from tests.config.config_samples import engine_tree


@pytest.mark.parametrize(
    ('package', 'generation', 'relative'),
    [
        ('mmcls', 'mmcv1', 'resnet/resnet50_8xb32_in1k.py'),
        ('mmdet', 'mmcv1', 'htc/htc_r50_fpn_1x_coco.py'),  # also loads semantic maps
        ('mmdet', 'mmcv1', 'yolox/yolox_s_8x8_300e_coco.py'),
        ('mmseg', 'mmcv1', 'segformer/segformer_mit-b0_512x512_160k_ade20k.py'),
        ('mmpretrain', 'mmengine', 'resnet/resnet50_8xb32_in1k.py'),
        (
            'mmdet',
            'mmengine',
            'soft_teacher/soft-teacher_faster-rcnn_r50-caffe_fpn_180k_semi-0.1-coco.py',
        ),
        ('mmseg', 'mmengine', 'mask2former/mask2former_r50_8xb2-160k_ade20k-512x512.py'),
    ],
)
def test_stock_configs_with_and_without_their_scope(
    workers, stock_config, package, generation, relative
):
    config = workers.load(stock_config(package, generation, relative))
    assert (config.package, config.generation) == (package, generation)
    assert detect({**config.tree, 'default_scope': None}) == (package, generation)
    stray = {'data': {'samples_per_gpu': 1}, 'train_dataloader': {'batch_size': 1}}
    assert detect({**stray, **config.tree}) == (package, generation)


def test_mmpretrain_serves_mmcls_release_candidates():
    assert detect(engine_tree(default_scope='mmcls')) == ('mmpretrain', 'mmengine')


@pytest.mark.parametrize('split', ['test', 'val'])
def test_a_config_needs_no_training_keys(split):
    dataset = {'type': 'Own', 'pipeline': [{'type': 'PackSegInputs'}]}
    loader = {f'{split}_dataloader': {'dataset': dataset}}
    assert detect({'model': {'type': 'Net'}, **loader}) == ('mmseg', 'mmengine')
    old = {'model': {'type': 'Net', 'bbox_head': {}}, 'data': {split: {'type': 'Own'}}}
    assert detect(old) == ('mmdet', 'mmcv1')


def test_a_scope_of_its_own_keeps_the_package_of_the_model():
    model = {'type': 'RetinaNet', '_scope_': 'mmdet'}
    assert detect(engine_tree(default_scope='mine', model=model)) == ('mmdet', 'mmengine')
    assert detect(engine_tree(default_scope='mine')) == ('mine', 'mmengine')


def test_a_dumped_lazy_config_is_known_by_its_dotted_types():
    tree = engine_tree(model={'type': 'mmdet.models.detectors.Custom'})
    assert detect(tree) == ('mmdet', 'mmengine')


@pytest.mark.parametrize(
    ('tree', 'reason'),
    [
        (engine_tree(), 'Net, is not a detector'),
        (
            engine_tree(train_dataloader=None, val_dataloader=None, test_dataloader=None),
            'no `train_dataloader.dataset`',
        ),
        (engine_tree(model='resnet'), 'no `model`'),
    ],
)
def test_other_configs_are_refused(tree, reason):
    with pytest.raises(MMFitError, match=f'{reason}.*\n.*mmfit diagnose'):
        detect(tree)


def old_config(model, *steps, data=(), **dataset):
    pipeline = [*({'type': step} for step in steps), {'type': 'Collect', 'keys': ['gt_bboxes']}]
    train = {'type': 'MyDataset', 'pipeline': pipeline, **dataset}
    return {'model': {'bbox_head': {}, **model}, 'data': {'train': train, **dict(data)}}


@pytest.mark.parametrize(
    ('project', 'tree'),
    [
        ('mmdet3d', old_config({'type': 'VoxelNet'}, 'LoadPointsFromFile')),
        ('mmocr', old_config({'type': 'DBNet'}, type='IcdarDataset')),
        ('mmaction', old_config({'type': 'FastRCNN'}, data={'videos_per_gpu': 2})),
        ('mmtrack', old_config({'type': 'SELSA'}, 'VideoCollect')),
        ('mmselfsup', old_config({'type': 'MoCo'}, data_source={'type': 'ImageNet'})),
        ('mmedit', old_config({'type': 'BasicRestorer'})),
        ('mmrazor', {**old_config({'type': 'GFL'}), 'algorithm': {'architecture': {}}}),
    ],
)
def test_other_projects_on_mmcv_1_are_refused_by_name(project, tree):
    with pytest.raises(MMFitError, match=f'written for {project} on mmcv 1.x'):
        detect(tree)


def test_a_fork_with_types_of_its_own_is_still_its_package():
    tree = old_config({'type': 'MyNet', 'architecture': 'wide'}, 'LoadMine')
    assert detect(tree) == ('mmdet', 'mmcv1')


@pytest.mark.parametrize(
    ('keys', 'packing', 'package'),
    [
        ({'default_scope': 'mmdet3d'}, 'PackDetInputs', 'mmdet3d'),
        ({}, 'PackTextDetInputs', 'mmocr'),
        ({'default_scope': 'changes'}, 'PackPairs', 'changes'),
        ({'default_scope': 'changes'}, 'PackDetInputs', 'mmdet'),
    ],
)
def test_projects_on_mmengine_keep_their_name(keys, packing, package):
    loader = {'dataset': {'type': 'Own', 'pipeline': [{'type': packing}]}}
    tree = engine_tree(model={'type': 'Net', 'bbox_head': {}}, train_dataloader=loader, **keys)
    assert detect(tree) == (package, 'mmengine')


def test_a_plain_mmengine_config_is_served_once_it_names_its_code():
    assert detect(engine_tree(custom_imports={'imports': ['mine']})) == ('mmengine', 'mmengine')


def test_named_modules():
    tree = {
        'custom_imports': {'imports': 'projects.mine'},
        'model': {
            'type': 'mmpretrain.ConvNeXt',
            'loss': {'type': Reference('losses.dice', 'Dice')},
        },
        'head': {'type': 'Plain', '_scope_': 'mmdet'},
    }
    assert named_modules(tree) == {'projects.mine', 'mmpretrain', 'losses.dice', 'mmdet'}
