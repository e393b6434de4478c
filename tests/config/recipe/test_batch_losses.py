import pytest

from mmfit.config.recipe.rebatch import rebatch
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Edit
from tests.config.config_samples import changed, engine, recipe_for
from tests.config.tiny_poses import tiny_pose
from tests.planner.arithmetic_jobs import Arithmetic, batch, fit, job, levers

SIMCLR = engine(model=dict(type='SimCLR'))


def pose(kind='simcc', optimizer='Adam', **head):
    tree = tiny_pose(kind, optimizer=optimizer)
    tree['model']['head'].update(head)
    return LoadedConfig(tree, 'mmpose', 'mmengine')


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
        (engine(model=dict(type='DWPoseDistiller')), "the distillation's is averaged"),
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
