"""The arithmetic of mmyolo's recipes. tests/config/test_real_yolo_training.py trains them."""

from dataclasses import replace

import pytest

from mmfit.config import dialect_for
from mmfit.config.header import Header
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.recipe.rebatch import rebatch, recipe_after
from mmfit.config.recipe.small_data import for_dataset
from mmfit.config.writer.child import render_child
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Target, Workload
from mmfit.core.tree import Edit
from tests.config.config_samples import changed, engine, write

ENTROPY = dict(type='mmdet.CrossEntropyLoss', loss_weight=0.5)
BATCH, STEPS = ('train_dataloader', 'batch_size'), ('optim_wrapper', 'accumulative_counts')
OPTIMIZER = ('optim_wrapper', 'optimizer')


@pytest.fixture
def yolo(tmp_path):
    """A config that is named for 8 GPUs at 16 each."""

    def yolo(head='YOLOv5Head', name='yolo_8xb16.py', **losses):
        optimizer = dict(type='SGD', lr=0.01, weight_decay=5e-4, batch_size_per_gpu=16)
        tree = engine(
            dict(batch_size=16),
            default_scope='mmyolo',
            model=dict(
                type='YOLODetector', bbox_head={'type': head, 'loss_cls': ENTROPY, **losses}
            ),
            optim_wrapper=dict(type='OptimWrapper', optimizer=optimizer),
            default_hooks=dict(param_scheduler=dict(type='YOLOv5ParamSchedulerHook')),
        ).tree
        path = write(tmp_path / name, tree)
        return LoadedConfig(tree, 'mmyolo', 'mmengine', path=path, files=(path,))

    return yolo


def by_hand(config, *edits):
    """As --cfg-options do."""
    return replace(config.edited(edits), overrides=edits, file_tree=config.tree)


def child_of(config, gpus, batch):
    recipe, path = find_recipe(config, gpus), config.path.with_name('child.py')
    changes = rebatch(config, recipe, gpus, batch).changes
    header = Header(Target(gpus=gpus), Workload(), recipe)
    write(path, render_child(config, changes, path, header).text)
    return replace(changed(config, changes), path=path, files=(path, *config.files), overrides=())


def fitted(config, gpus, batch, base_batch=None, **options):
    result = rebatch(config, find_recipe(config, gpus, base_batch), gpus, batch, **options)
    tree = changed(config, result.changes).tree
    optimizer = tree['optim_wrapper']['optimizer']
    return tree['model']['bbox_head'], optimizer, tree, ' '.join(result.warnings)


@pytest.mark.parametrize(
    'head, gpus, batch, factor',
    [
        ('YOLOv5Head', 8, 4, 4),
        ('YOLOv5Head', 2, 16, 4),
        ('YOLOv7Head', 1, 8, 16),
        ('YOLOv8Head', 16, 8, 1),
        ('YOLOv6Head', 8, 4, 1),
        ('YOLOv6Head', 2, 8, 4),
        ('RTMDetHead', 2, 8, 1),
    ],
)
def test_accumulation_keeps_the_loss_and_the_decay(yolo, head, gpus, batch, factor):
    head, optimizer, _, warnings = fitted(yolo(head), gpus, batch)
    assert head['loss_cls'] == {**ENTROPY, 'loss_weight': 0.5 * factor}
    assert (optimizer['lr'], gpus * optimizer['batch_size_per_gpu']) == (0.01, 128)
    assert 'lr per sample' not in warnings and 'does not know' not in warnings


def test_weights_that_the_config_leaves_to_the_head_are_written_out(yolo):
    head, _, tree, _ = fitted(yolo('YOLOv5InsHead'), 8, 8)
    assert (head['loss_obj']['loss_weight'], head['loss_mask_weight']) == (2, 0.1)
    assert tree['default_hooks']['param_scheduler']['warmup_mim_iter'] == 2000


def test_a_lower_lr_is_not_lowered_again_by_the_loss(yolo):
    head, optimizer, tree, _ = fitted(yolo(), 1, 8, accumulate=False)
    step_per_sample = optimizer['lr'] * head['loss_cls']['loss_weight']  # its loss is a sum
    assert step_per_sample == pytest.approx(0.01 * 0.5)
    assert (optimizer['lr'], optimizer['batch_size_per_gpu']) == (0.01 / 16, 128)
    assert tree['default_hooks']['param_scheduler']['warmup_bias_lr'] == 0.1 / 16


def test_with_neither_remedy_the_loss_is_left_to_shrink(yolo):
    head, optimizer, _, warnings = fitted(yolo(), 1, 8, accumulate=False, scale_lr=False)
    assert (head['loss_cls'], optimizer['batch_size_per_gpu']) == (ENTROPY, 16)
    assert "gradients are 0.0625 times the recipe's" in warnings


def test_base_batch_says_what_the_weights_are_for(yolo):
    head, optimizer, _, _ = fitted(yolo(), 1, 8, base_batch=16)
    assert (head['loss_cls']['loss_weight'], optimizer['batch_size_per_gpu']) == (1, 16)


def test_a_second_fit_starts_from_the_first(yolo):
    config = yolo()
    recipe = find_recipe(config, 1)
    changes = rebatch(config, recipe, 1, 8).changes
    child, recipe = changed(config, changes), recipe_after(recipe, config, changes, 1)
    back = changed(child, rebatch(child, recipe, 8, 16).changes)
    assert back.tree['model']['bbox_head']['loss_cls'] == ENTROPY
    assert back.tree['optim_wrapper']['optimizer'] == config.tree['optim_wrapper']['optimizer']
    assert dialect_for(back).settings().accumulation == 1


def test_the_names_of_yolov7_give_their_recipe(yolo):
    assert find_recipe(yolo(name='yolov7_8x16b-300e.py'), 1).total_batch == 128


def test_a_head_is_known_by_its_scope_in_another_package(yolo):
    config = replace(yolo('mmyolo.YOLOv8Head'), package='mmdet')
    assert fitted(config, 8, 8)[0]['loss_cls']['loss_weight'] == 1


def test_what_is_not_known_is_said(yolo):
    head, _, _, warnings = fitted(yolo('MyHead'), 8, 8)
    assert head['loss_cls'] == ENTROPY and 'does not know MyHead' in warnings
    with pytest.raises(MMFitError, match='loss_obj states no loss_weight'):
        fitted(yolo(loss_obj=dict(type='MyLoss')), 8, 8)


def test_a_child_that_goes_back_to_the_recipes_batch_keeps_the_decay(yolo):
    head, optimizer, _, _ = fitted(by_hand(child_of(yolo(), 8, 8), Edit(BATCH, 16)), 8, 16)
    assert (head['loss_cls'], optimizer['batch_size_per_gpu']) == (ENTROPY, 16)


def test_a_batch_that_the_user_tells_the_optimizer_after_a_fit_keeps_the_decay(yolo):
    told = Edit((*OPTIMIZER, 'batch_size_per_gpu'), 4)
    _, optimizer, _, _ = fitted(by_hand(child_of(yolo(), 8, 8), Edit(BATCH, 4), told), 8, 4)
    assert optimizer['batch_size_per_gpu'] == 16


def test_a_users_own_accumulation_is_corrected_once(yolo):
    config = by_hand(yolo(), Edit(BATCH, 4), Edit(STEPS, 4))
    head, optimizer, tree, _ = fitted(config, 8, 4)
    assert (head['loss_cls']['loss_weight'], optimizer['batch_size_per_gpu']) == (2, 16)
    assert (optimizer['lr'], tree['optim_wrapper']['accumulative_counts']) == (0.01, 4)
    child = child_of(config, 8, 4)
    assert rebatch(child, find_recipe(child, 8), 8, 4) == ((), ())
    head, _, _, warnings = fitted(config, 8, 4, accumulate=False)
    assert head['loss_cls'] == ENTROPY and "0.25 times the recipe's" in warnings


def test_accumulation_beside_a_users_own_lr_is_their_recipe(yolo):
    config = by_hand(yolo(), Edit(BATCH, 4), Edit(STEPS, 4), Edit((*OPTIMIZER, 'lr'), 0.04))
    assert not rebatch(config, find_recipe(config, 8), 8, 4).changes


@pytest.mark.parametrize(
    'edits, batch, lr, weight',
    [
        ((), 12, 0.01, 0.5),
        ((), 6, 0.01, 1),
        ((Edit(STEPS, 2),), 12, 0.01, 1),
        ((Edit((*OPTIMIZER, 'type'), 'AdamW'),), 12, 0.01 * 12 / 128, 0.5 * 128 / 12),
    ],
)
def test_a_small_dataset_keeps_sgds_step_for_each_sample(yolo, edits, batch, lr, weight):
    config = by_hand(yolo(), Edit(BATCH, 12), Edit((*OPTIMIZER, 'batch_size_per_gpu'), 12), *edits)
    recipe = for_dataset(find_recipe(config, 1), config, 1, images=300)
    result = rebatch(config, recipe, 1, batch)
    child = changed(config, result.changes)
    assert dialect_for(child).lr() == pytest.approx(lr)
    assert child.tree['model']['bbox_head']['loss_cls']['loss_weight'] == pytest.approx(weight)
    assert (result == ((), ())) == (weight == 0.5)
