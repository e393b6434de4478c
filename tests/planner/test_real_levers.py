"""Levers on real models: the switches that constructors accept, and what the trace confirms."""

import subprocess
from pathlib import Path

import pytest
from small_configs import FORK, SMALL_RESNET, classifier, save

from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, Target, Workload
from mmfit.core.results import FitOptions
from mmfit.core.tree import Edit
from mmfit.estimation.estimator import Estimator
from mmfit.planner.search import plan

PRETRAINED = dict(type='Pretrained', checkpoint='weights.pth')
VIT = dict(
    type='VisionTransformer',
    arch=dict(embed_dims=64, num_layers=4, num_heads=2, feedforward_channels=256),
)
SWIN = dict(embed_dims=8, depths=[1, 1, 1, 1], num_heads=[1, 1, 1, 1])


@pytest.fixture
def force(workers):
    def run(config, *levers, gpus=1, **options):
        config = workers.adopt(config) if isinstance(config, dict) else config
        estimator = Estimator(workers, Target(Card('roomy', 10**6, (8, 6)), gpus))
        return plan(config, estimator, FitOptions(forced=frozenset(levers), **options))

    return run


@pytest.fixture
def ask(workers):
    def run(config, question, **arguments):
        about = dict(tree=config.tree, package=config.package, generation=config.generation)
        return workers.for_config(config).ask(question, imports=(), **about, **arguments)

    return run


@pytest.fixture
def stock(workers, stock_config):
    return lambda package, name: workers.load(stock_config(package, 'mmengine', name))


@pytest.fixture(scope='module')
def fork_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp('fork')
    (folder / 'forked_stages.py').write_text(FORK)
    return folder


@pytest.fixture
def forked(workers, fork_folder, monkeypatch):
    monkeypatch.chdir(fork_folder)
    backbone = dict(type='ForkedStages', init_cfg=PRETRAINED)
    tree = classifier(backbone, custom_imports=dict(imports=['forked_stages']))
    return workers.load(save(tree, fork_folder / 'forked.py'))


def change(result, lever):
    return next(each for each in result.changes if each.lever == lever)


def test_a_forks_own_key_is_found_through_its_base_class(force, forked):
    checkpoint = change(force(forked, 'checkpoint'), 'checkpoint')
    assert checkpoint.edits == (Edit(('model', 'backbone', 'use_act_checkpoint'), True),)
    assert checkpoint.saves_mib > 0


def test_freezing_before_an_unguarded_checkpoint_would_lose_gradients(force, forked):
    with pytest.raises(MMFitError, match=r'backbone\.stages\.0.* would get no gradient'):
        force(forked, 'checkpoint', 'freeze')


def test_late_freezing_tells_ddp_and_freezing_in_the_constructor_need_not(force, forked):
    late = change(force(forked, 'freeze', gpus=2), 'freeze')
    assert late.keys == ('model.backbone.frozen_stages', 'find_unused_parameters')
    early = force(classifier({**SMALL_RESNET, 'init_cfg': PRETRAINED}), 'freeze', gpus=2)
    assert change(early, 'freeze').keys == ('model.backbone.frozen_stages',)


@pytest.mark.parametrize('frozen, first', [(-1, 0), (2, 3)])
def test_vit_is_wrapped_from_the_first_layer_whose_input_needs_a_gradient(force, frozen, first):
    result = force(classifier({**VIT, 'frozen_stages': frozen}, neck=None), 'checkpoint')
    wrapped = result.fitted.tree['activation_checkpointing']
    whole = [name for name in wrapped if name.count('.') == 2]
    assert whole == [f'backbone.layers.{index}' for index in range(first, 4)]
    assert result.after.train.facts.checkpointed_calls == len(wrapped)
    assert not result.after.train.facts.without_gradient


@pytest.mark.parametrize(
    'backbone, values',
    [
        (SMALL_RESNET, [0, 1, 2, 3, 4]),
        ({**SMALL_RESNET, 'frozen_stages': 2}, [3, 4]),
        (dict(type='SwinTransformer', arch=SWIN), [0, 1, 2, 3]),  # 4 crashes
        (VIT, [1, 2, 3, 4]),  # its constructor ignores 0
    ],
)
def test_freeze_depths_are_the_backbones_own(workers, ask, backbone, values):
    found = ask(workers.adopt(classifier(backbone)), 'freeze_depths', path=('model', 'backbone'))
    assert [depth['value'] for depth in found['depths']] == values


def test_wrapping_starts_after_what_the_plan_itself_freezes(force):
    result = force(classifier({**VIT, 'init_cfg': PRETRAINED}, neck=None), 'checkpoint', 'freeze')
    assert result.fitted.tree['model']['backbone']['frozen_stages'] == 1
    assert 'backbone.layers.2' in result.fitted.tree['activation_checkpointing']
    assert not result.after.train.facts.without_gradient


@pytest.mark.real_stacks
def test_wrapping_leaves_the_real_gradients_as_they_were(force, real_python, tmp_path):
    result = force(classifier({**VIT, 'frozen_stages': 1}, neck=None), 'checkpoint')
    config = save(result.fitted.tree, tmp_path / 'wrapped.py')
    command = [real_python('mmengine'), Path(__file__).with_name('wrapped_gradients.py'), config]
    assert float(subprocess.check_output(command).split()[-1]) < 1e-5


def test_cspnext_is_wrapped_block_by_block_after_its_first_layer(ask, stock):
    config = stock('mmdet', 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py')
    found = ask(config, 'switches', probe_shape=(1, 3, 64, 64), wrapped=())
    assert not found['switches']
    assert found['blocks'][:3] == ['backbone.stem.1', 'backbone.stem.2', 'backbone.stage1.0']
    assert 'neck.top_down_blocks.0' in found['blocks']


def test_an_encoders_key_counts_layers_and_needs_fairscale(ask, stock):
    config = stock('mmdet', 'dino/dino-4scale_r50_8xb2-12e_coco.py')
    found = ask(config, 'switches', probe_shape=None, wrapped=())['switches']
    assert [(each['path'], each['key'], each['value'], each['fairscale']) for each in found] == [
        (('backbone',), 'with_cp', True, False),
        (('encoder',), 'num_cp', 6, True),
    ]


def test_a_key_that_the_constructor_swallows_is_not_offered(ask, stock):
    config = stock('mmseg', 'pidnet/pidnet-s_2xb6-120k_1024x1024-cityscapes.py')
    assert not ask(config, 'switches', probe_shape=None, wrapped=())['switches']
    assert not ask(config, 'freeze_depths', path=('model', 'backbone'))['key']


def test_pyramid_pooling_refuses_a_batch_of_one(force, stock):
    config = stock('mmseg', 'pspnet/pspnet_r18-d8_4xb2-80k_cityscapes-512x1024.py')
    with pytest.raises(MMFitError, match='psp_modules.* follows global pooling'):
        force(config, batch=1)


def test_a_crowded_image_is_assigned_on_the_cpu(workers, stock):
    config = stock('mmdet', 'retinanet/retinanet_r18_fpn_1x_coco.py')
    config = config.edited([Edit(('val_dataloader',), None), Edit(('val_cfg',), None)])
    estimator = Estimator(workers, Target(Card('card', 6000, (8, 6)), 8), Workload(objects=1000))
    result = plan(config, estimator, FitOptions(keep_recipe=True))
    assert result.fits
    assert change(result, 'assign-on-cpu').keys == ('model.train_cfg.assigner.gpu_assign_thr',)
