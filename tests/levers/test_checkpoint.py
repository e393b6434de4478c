"""The switches that constructors accept, the blocks that can be wrapped, and their traces."""

import subprocess
from pathlib import Path

import pytest

from mmfit.core.tree import Edit
from mmfit.levers.base import AlreadyApplied, Unavailable
from tests.levers.offers import change, offered
from tests.planner.arithmetic_jobs import job
from tests.planner.small_configs import PRETRAINED, VIT, classifier, save


def test_a_forks_own_key_is_found_through_its_base_class(force, forked):
    checkpoint = change(force(forked, 'checkpoint'), 'checkpoint')
    assert checkpoint.edits == (Edit(('model', 'backbone', 'use_act_checkpoint'), True),)
    assert checkpoint.saves_mib > 0


@pytest.mark.parametrize('frozen, first', [(-1, 0), (2, 3)])
def test_vit_is_wrapped_from_the_first_layer_whose_input_needs_a_gradient(force, frozen, first):
    result = force(classifier({**VIT, 'frozen_stages': frozen}, neck=None), 'checkpoint')
    wrapped = result.fitted.tree['activation_checkpointing']
    whole = [name for name in wrapped if name.count('.') == 2]
    assert whole == [f'backbone.layers.{index}' for index in range(first, 4)]
    assert result.after.train.facts.checkpointed_calls == len(wrapped)
    assert not result.after.train.facts.without_gradient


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


def test_cspnext_is_wrapped_block_by_block_after_its_first_layer(ask, load_stock):
    config = load_stock('mmdet', 'mmengine', 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py')
    found = ask(config, 'switches', probe_shape=(1, 3, 64, 64), wrapped=())
    assert not found['switches']
    assert found['blocks'][:3] == ['backbone.stem.1', 'backbone.stem.2', 'backbone.stage1.0']
    assert 'neck.top_down_blocks.0' in found['blocks']


def test_an_encoders_key_counts_layers_and_needs_fairscale(ask, load_stock):
    config = load_stock('mmdet', 'mmengine', 'dino/dino-4scale_r50_8xb2-12e_coco.py')
    found = ask(config, 'switches', probe_shape=None, wrapped=())['switches']
    assert [(each['path'], each['key'], each['value'], each['fairscale']) for each in found] == [
        (('backbone',), 'with_cp', True, False),
        (('encoder',), 'num_cp', 6, True),
    ]


def test_a_key_that_the_constructor_swallows_is_not_offered(ask, load_stock):
    config = load_stock('mmseg', 'mmengine', 'pidnet/pidnet-s_2xb6-120k_1024x1024-cityscapes.py')
    assert not ask(config, 'switches', probe_shape=None, wrapped=())['switches']
    assert not ask(config, 'freeze_depths', path=('model', 'backbone'))['key']


def test_nothing_is_offered_once_every_part_is_checkpointed():
    (config,) = offered('checkpoint', job())
    with pytest.raises(AlreadyApplied):
        offered('checkpoint', config)


def test_find_unused_parameters_rules_it_out_only_under_ddp():
    config = job(find_unused_parameters=True)
    assert offered('checkpoint', config)
    with pytest.raises(Unavailable, match='DDP cannot'):
        offered('checkpoint', config, gpus=2)


def test_a_model_that_cannot_be_probed_says_why(ask, load_stock):
    config = load_stock('mmdet', 'mmengine', 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py')
    found = ask(config, 'switches', probe_shape=(1, 5, 64, 64), wrapped=())
    assert found['blocks'] == [] and 'expects 3 channels but got 5' in found['untried']


def test_a_key_that_a_module_hands_down_is_set_only_once(ask, load_stock):
    unet = load_stock('mmseg', 'mmengine', 'unet/unet-s5-d16_fcn_4xb4-160k_cityscapes-512x1024.py')
    found = ask(unet, 'switches', probe_shape=None, wrapped=())
    assert [tuple(switch['path']) for switch in found['switches']] == [('backbone',)]
