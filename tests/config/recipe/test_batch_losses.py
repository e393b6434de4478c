import importlib
import inspect
from dataclasses import replace

import pytest

from mmfit.config.header import Header
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.recipe.rebatch import rebatch
from mmfit.config.writer.child import render_child
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Target, Workload
from mmfit.core.results import Change
from mmfit.core.tree import Edit, type_name
from mmfit.packages import find_package
from tests.config.config_samples import changed, engine, mmcv1, recipe_for, write
from tests.config.tiny_poses import tiny_pose
from tests.planner.arithmetic_jobs import Arithmetic, batch, fit, job, levers

BATCH, STEPS = ('train_dataloader', 'batch_size'), ('optim_wrapper', 'accumulative_counts')
SIMCLR = engine(model=dict(type='SimCLR'))


def pose(kind='simcc', optimizer='Adam', **head):
    tree = tiny_pose(kind, optimizer=optimizer)
    tree['model']['head'].update(head)
    return LoadedConfig(tree, 'mmpose', 'mmengine')


def saved(config, path):
    return replace(config, path=write(path, config.tree), files=(path,))


def rebatched_by_hand(config, *edits):
    """As --cfg-options do."""
    return replace(config.edited(edits), overrides=edits, file_tree=config.tree)


def halved(config):
    changes, warnings = rebatch(config, recipe_for(config, 1), 1, 2)
    alters = any(change.changes_results for change in changes)
    return changed(config, changes).tree, alters, ' '.join(warnings)


@pytest.mark.parametrize('optimizer, decay', [('Adam', 0.005), ('AdamW', 0.01)])
def test_what_adam_compares_with_a_summed_gradient_follows_the_batch(optimizer, decay):
    tree, alters, warnings = halved(pose(optimizer=optimizer))
    assert tree['optim_wrapper'] == dict(
        optimizer=dict(type=optimizer, lr=0.01, weight_decay=decay, eps=5e-4),
        clip_grad=dict(max_norm=0.05),
        accumulative_counts=2,
    )
    assert not alters and not warnings


def test_fewer_gpus_and_a_mean_loss_leave_the_optimizer_alone():
    summed, mean = pose(), pose('heatmaps')
    on_one = changed(summed, rebatch(summed, recipe_for(summed, 2), 1, 4).changes).tree
    for tree in (on_one, halved(mean)[0]):
        assert tree['optim_wrapper'] == {**mean.tree['optim_wrapper'], 'accumulative_counts': 2}


def test_a_summed_loss_with_a_weight_is_weighted_up():
    tags = dict(type='AssociativeEmbeddingLoss', loss_weight=0.001)
    loss = dict(keypoint_loss=dict(type='KeypointMSELoss'), tag_loss=tags)
    tree, alters, _ = halved(pose('heatmaps', loss=loss))
    assert tree['model']['head']['loss']['tag_loss']['loss_weight'] == 0.002 and not alters


@pytest.mark.parametrize(
    'config, reason',
    [
        (pose(optimizer='SGD'), 'the steps of SGD shrink'),
        (pose(visibility_loss=dict(type='BCELoss')), 'the other losses are averaged'),
        (engine(model=dict(type='mmpose.DWPoseDistiller')), "the distillation's is averaged"),
        (SIMCLR, '2 here, and 4 in the recipe'),
    ],
)
def test_a_loss_that_cannot_be_kept_is_said_to_change_results(config, reason):
    _, alters, warnings = halved(config)
    assert alters and reason in warnings


def test_accumulation_does_not_bring_back_the_negatives_of_other_gpus():
    assert '4 here, and 32 in' in rebatch(SIMCLR, recipe_for(SIMCLR, 8), 1, 4).warnings[0]
    assert rebatch(SIMCLR, recipe_for(SIMCLR, 8), 8, 4) == ((), ())


def test_a_contrastive_batch_shrinks_last_and_never_under_keep_recipe():
    plain = job()
    contrastive = plain.edited([Edit(('model', 'type'), 'SimCLR')])
    card = Arithmetic(12000)
    assert batch(fit(plain, card, forbidden=['amp'])) < 16
    kept = fit(contrastive, card, forbidden=['amp'])
    assert batch(kept) == 16 and 'checkpoint' in levers(kept)
    with pytest.raises(MMFitError, match='compares the samples'):
        fit(contrastive, card, batch=2, keep_recipe=True)


def test_as_many_negatives_on_more_gpus_change_nothing():
    changes, warnings = rebatch(SIMCLR, recipe_for(SIMCLR, 8), 16, 2)
    assert 'SimCLR' not in str(warnings) and not any(each.changes_results for each in changes)


def test_a_summed_loss_that_is_its_heads_default_is_seen():
    config = pose()
    del config.tree['model']['head']['loss']
    assert halved(config)[0]['optim_wrapper']['clip_grad'] == dict(max_norm=0.05)


def test_a_loss_is_known_only_in_its_own_package():
    tree, alters, warnings = halved(replace(pose(), package='mmdet'))
    assert tree['optim_wrapper']['clip_grad'] == dict(max_norm=0.1) and not alters and not warnings
    scoped = replace(pose(_scope_='mmpose'), package='mmdet')
    assert halved(scoped)[0]['optim_wrapper']['clip_grad'] == dict(max_norm=0.05)


@pytest.mark.parametrize('steps, size', [(1, 2), (1, 1), (2, 2), (2, 1)])
def test_a_sum_is_corrected_from_the_recipes_batch(tmp_path, steps, size):
    original = saved(pose(), tmp_path / 'pose_1xb4.py')
    config = rebatched_by_hand(original, Edit(BATCH, 2), Edit(STEPS, steps))
    changes, _ = rebatch(config, find_recipe(config, 1), 1, size)
    wrapper = changed(config, changes).tree['optim_wrapper']
    assert wrapper['clip_grad']['max_norm'] == pytest.approx(0.1 * size / 4)
    assert wrapper['accumulative_counts'] == 4 / size


def test_a_sum_that_is_left_alone_is_pointed_out_unless_only_eps_follows_it(tmp_path):
    original = saved(pose(optimizer='AdamW'), tmp_path / 'pose_1xb4.py')
    config = rebatched_by_hand(original, Edit(BATCH, 2), Edit(STEPS, 2))
    recipe = find_recipe(config, 1)
    changes, (warning,) = rebatch(config, recipe, 1, 2, accumulate=False)
    assert not changes and warning.endswith('as they are: optim_wrapper.clip_grad.max_norm.')
    unclipped = config.edited([Edit(('optim_wrapper', 'clip_grad'), None)])
    assert rebatch(unclipped, recipe, 1, 2) == ((), ())


def test_a_child_whose_header_has_no_loss_shape_has_its_bases_weights(tmp_path):
    head = dict(type='CornerHead', loss_embedding=dict(type='AssociativeEmbeddingLoss'))
    base = saved(engine(model=dict(type='CornerNet', bbox_head=head)), tmp_path / 'net_8xb4.py')
    changes = [Change('batch', (Edit(BATCH, 2), Edit(STEPS, 16)), 'As released.')]
    path, header = tmp_path / 'child.py', Header(Target(), Workload(), recipe_for(base, 8))
    write(path, render_child(base, changes, path, header).text)
    child = replace(changed(base, changes), path=path, files=(path, base.path))
    again = changed(child, rebatch(child, find_recipe(child, 1), 1, 1).changes)
    assert again.tree['model']['bbox_head']['loss_embedding']['pull_weight'] == 1


@pytest.mark.in_stack('mmengine', 'mmcv1')
@pytest.mark.parametrize('is_written', [True, False])
def test_cornernets_accumulated_embedding_loss_is_the_originals(generation, is_written):
    import torch
    from mmdet.models.dense_heads import CornerHead

    if generation == 'mmengine':
        from mmdet.utils import register_all_modules

        register_all_modules()
    head = dict(type='CornerHead', num_classes=1, in_channels=4, num_feat_levels=1)
    if is_written:
        head['loss_embedding'] = dict(type='AssociativeEmbeddingLoss', pull_weight=0.1)
    config = (engine if generation == 'mmengine' else mmcv1)(model=dict(bbox_head=head))
    tree, alters, _ = halved(config)
    corners = torch.arange(32.0).sin().view(2, 4, 1, 2, 2) / 4
    matches = [[[[0, 0], [1, 1]], [[0, 1], [1, 0]]]]

    def mean_of_steps(head, size):
        loss = CornerHead(**{key: head[key] for key in head if key != 'type'}).loss_embedding
        steps = [loss(*pair, matches * size) for pair in corners.split(size, dim=1)]
        return torch.tensor(steps).mean(0).tolist()

    original = mean_of_steps(head, 4)
    assert min(original) > 0 and not alters
    assert mean_of_steps(tree['model']['bbox_head'], 2) == pytest.approx(original)
    assert mean_of_steps(head, 2) == pytest.approx([each / 2 for each in original])


@pytest.mark.in_stack('mmengine')
@pytest.mark.parametrize('package', ['mmdet', 'mmpose'])
def test_the_recorded_defaults_are_those_of_the_classes(package):
    def default(name, key):
        importlib.import_module(f'{package}.models')
        kind = importlib.import_module(f'{package}.registry').MODELS.get(name)
        return inspect.signature(kind).parameters[key].default

    known = find_package(package, 'mmengine').batch_losses
    for name, weights in known.weighted_sums.items():
        assert {key: default(name, key) for key in weights} == weights
    for name, losses in known.head_defaults.items():
        for key, loss in losses.items():
            assert type_name(default(name, key)) == type_name(loss)
