"""Telling the package and generation, and moving between Config objects and trees."""

import collections
import os
import pathlib

import pytest
from mmengine.config import Config

from mmfit.config.detect import detect, named_modules
from mmfit.config.native import to_native, to_tree
from mmfit.core.errors import MMFitError
from mmfit.core.tree import Reference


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


def engine_tree(**keys):
    return {'model': {'type': 'Net'}, 'train_dataloader': {'dataset': {'type': 'Data'}}, **keys}


def test_mmpretrain_serves_mmcls_release_candidates():
    assert detect(engine_tree(default_scope='mmcls')) == ('mmpretrain', 'mmengine')


def test_a_dumped_lazy_config_is_known_by_its_dotted_types():
    tree = engine_tree(model={'type': 'mmdet.models.detectors.Custom'})
    assert detect(tree) == ('mmdet', 'mmengine')


@pytest.mark.parametrize(
    ('tree', 'reason'),
    [
        (engine_tree(default_scope='mmpose'), 'written for mmpose'),
        (engine_tree(), 'Net, is not a detector'),
        (engine_tree(train_dataloader=None), 'no `train_dataloader.dataset`'),
        (engine_tree(model='resnet'), 'no `model`'),
    ],
)
def test_other_configs_are_refused(tree, reason):
    with pytest.raises(MMFitError, match=f'{reason}.*\n.*mmfit diagnose'):
        detect(tree)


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


def test_a_config_object_makes_the_round_trip(workers):
    extras = {'kind': collections.OrderedDict, 'root': pathlib.PurePath('a'), 'size': (1, [2])}
    original = Config(engine_tree(default_scope='mmseg', extras=extras))
    adopted = workers.adopt(original)
    assert (adopted.package, adopted.path) == ('mmseg', None)
    assert type(adopted.tree['model']) is dict
    assert adopted.tree['extras']['kind'] == Reference('collections', 'OrderedDict')
    assert to_native(adopted.tree, 'mmengine').extras == extras


def test_lazy_references_can_be_dumped_and_built():
    tree = {'a': {'type': Reference('os', 'path.join')}}
    config = to_native(tree, 'mmengine', lazy=True)
    assert "type='os.path.join'" in config.pretty_text
    assert config.a.type is os.path.join
    assert to_tree(config) == tree


def test_only_a_type_may_stay_unimported():
    missing = Reference('no_such_module', 'Thing')
    assert to_native({'a': {'type': missing}}, 'mmengine').a.type == 'no_such_module.Thing'
    with pytest.raises(MMFitError, match='no_such_module.Thing for `layer`'):
        to_native({'a': {'layer': missing}}, 'mmengine')


def test_a_value_that_cannot_travel_is_named():
    tree = to_tree({'a': {'schedule': lambda step: step}})
    with pytest.raises(MMFitError, match='`schedule`'):
        to_native(tree, 'mmengine')
