import numpy
import pytest

from mmfit.config.native import to_tree
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.recipe.rebatch import allowed_batches, rebatch
from mmfit.core.errors import MMFitError
from tests.config.config_samples import MODELS, changed, engine, mmcv1, recipe_for

BY_ITERATION = dict(type='IterBasedRunner', max_iters=1000)
LOOP = dict(type='IterBasedTrainLoop', max_iters=1000)


def halved(config, **options):
    """The tree at half the batch."""
    return changed(config, rebatch(config, recipe_for(config, 1), 1, 2, **options).changes).tree


def warnings_of(config, batch=2, **options):
    return ' '.join(rebatch(config, recipe_for(config, 1), 1, batch, **options).warnings)


def test_the_maintainers_answers_for_swin_on_four_gpus(workers, stock_config):
    name = 'swin_transformer/swin_tiny_224_b16x64_300e_imagenet.py'
    config = workers.load(stock_config('mmcls', 'mmcv1', name))
    recipe = find_recipe(config, 4)
    assert (recipe.total_batch, recipe.gpus) == (1024, 16)

    tree = changed(config, rebatch(config, recipe, 4, 32).changes).tree
    assert tree['data']['samples_per_gpu'] == 32
    assert tree['optimizer_config'] == dict(
        type='GradientCumulativeOptimizerHook', cumulative_iters=8, grad_clip=dict(max_norm=5.0)
    )
    assert tree['optimizer']['lr'] == 1e-3

    tree = changed(config, rebatch(config, recipe, 4, 32, accumulate=False).changes).tree
    assert tree['optimizer']['lr'] == 1.25e-4
    assert tree['optimizer_config'] == config.tree['optimizer_config']


def test_a_config_already_on_its_recipe_is_left_alone():
    for config in (engine(auto_scale_lr=dict(base_batch_size=16)), mmcv1()):
        assert rebatch(config, recipe_for(config, 8), 8, 4) == ((), ())


def test_fewer_gpus_is_a_batch_change_too():
    config = engine(train_cfg=LOOP)
    (change,), _ = rebatch(config, recipe_for(config, 8), 2, 4)
    tree = changed(config, [change]).tree
    assert change.lever == 'accumulate'
    assert (tree['optim_wrapper']['accumulative_counts'], tree['train_cfg']['max_iters']) == (
        4,
        4000,
    )


# Each case: the settings, and what they become at half the batch with two steps.
ENGINE_COUNTS = [
    (dict(train_cfg=LOOP), dict(train_cfg={**LOOP, 'max_iters': 2000, 'val_interval': 2000})),
    (
        dict(train_cfg=dict(by_epoch=False, max_iters=9, val_interval=3, val_begin=6)),
        dict(train_cfg=dict(by_epoch=False, max_iters=18, val_interval=6, val_begin=12)),
    ),
    (
        dict(train_cfg={**LOOP, 'val_interval': 5, 'dynamic_intervals': [(900, 2)]}),
        dict(
            train_cfg={
                **LOOP,
                'max_iters': 2000,
                'val_interval': 10,
                'dynamic_intervals': [(1800, 4)],
            }
        ),
    ),
    (
        dict(param_scheduler=dict(type='CosineAnnealingMomentum', by_epoch=False, T_max=7)),
        dict(param_scheduler=dict(type='CosineAnnealingMomentum', by_epoch=False, T_max=14)),
    ),
    (
        dict(param_scheduler=[dict(type='ExponentialLR', by_epoch=False, gamma=0.81)]),
        dict(param_scheduler=[dict(type='ExponentialLR', by_epoch=False, gamma=0.9)]),
    ),
    (
        dict(default_hooks=dict(c=dict(type='CheckpointHook', by_epoch=False, interval=5))),
        dict(default_hooks=dict(c=dict(type='CheckpointHook', by_epoch=False, interval=10))),
    ),
    (
        dict(custom_hooks=[dict(type='EMAHook', ema_type='ExpMomentumEMA', begin_iter=5)]),
        dict(
            custom_hooks=[
                dict(
                    type='EMAHook', ema_type='ExpMomentumEMA', begin_iter=10, gamma=4000, interval=2
                )
            ]
        ),
    ),
    (
        dict(custom_hooks=[dict(type='MeanTeacherHook'), dict(type='DenseCLHook')]),
        dict(
            custom_hooks=[
                dict(type='MeanTeacherHook', interval=2),
                dict(type='DenseCLHook', start_iters=2000),
            ]
        ),
    ),
    (
        dict(model=dict(head=dict(type='BoxInstMaskHead'), a=[dict(type='BatchSyncRandomResize')])),
        dict(
            model=dict(
                head=dict(type='BoxInstMaskHead', warmup_iters=20000),
                a=[dict(type='BatchSyncRandomResize', interval=20)],
            )
        ),
    ),
    (dict(model=dict(type='MoCo', momentum=0.19)), dict(model=dict(type='MoCo', momentum=0.1))),
]
MMCV1_COUNTS = [
    (
        dict(lr_config=dict(policy='step', step=[8], warmup='linear', warmup_iters=500)),
        dict(lr_config=dict(policy='step', step=[8], warmup='linear', warmup_iters=1000)),
    ),
    (
        dict(
            runner=BY_ITERATION,
            lr_config=dict(policy='step', step=[800]),
            momentum_config=dict(policy='step', step=[3]),
            checkpoint_config=dict(interval=100),
            evaluation=dict(interval=100, start=300, dynamic_intervals=[(900, 10)]),
            workflow=[('train', 100), ('val', 5)],
        ),
        dict(
            runner={**BY_ITERATION, 'max_iters': 2000},
            lr_config=dict(policy='step', step=[1600]),
            momentum_config=dict(policy='step', step=[3]),
            checkpoint_config=dict(interval=200),
            evaluation=dict(interval=200, start=600, dynamic_intervals=[(1800, 20)]),
            workflow=[('train', 200), ('val', 10)],
        ),
    ),
    (
        dict(lr_config=dict(policy='inv', gamma=0.1, by_epoch=False)),
        dict(lr_config=dict(policy='inv', gamma=0.05, by_epoch=False)),
    ),
    (
        dict(lr_config=dict(policy='CosineAnnealingCooldown', by_epoch=False)),
        dict(lr_config=dict(policy='CosineAnnealingCooldown', by_epoch=False, cool_down_time=20)),
    ),
    (
        dict(custom_hooks=[dict(type='EMAHook', momentum=0.19)]),
        dict(custom_hooks=[dict(type='EMAHook', momentum=0.1, warm_up=200)]),
    ),
    (
        dict(custom_hooks=[dict(type='LinearMomentumEMAHook', momentum=0.19)]),
        dict(custom_hooks=[dict(type='LinearMomentumEMAHook', momentum=0.1, warm_up=200)]),
    ),
    (
        dict(custom_hooks=[dict(type='ExpMomentumEMAHook')]),
        dict(custom_hooks=[dict(type='ExpMomentumEMAHook', total_iter=4000, interval=2)]),
    ),
    (dict(model=dict(type='YOLOX')), dict(model=dict(type='YOLOX', random_size_interval=20))),
]


@pytest.mark.parametrize(
    'make, before, after',
    [(engine, *case) for case in ENGINE_COUNTS] + [(mmcv1, *case) for case in MMCV1_COUNTS],
)
def test_iteration_counts_follow_the_batch(make, before, after):
    tree = halved(make(**before))
    assert {key: tree[key] for key in after} == after


@pytest.mark.parametrize(
    'make, settings',
    [
        (engine, dict(train_cfg=dict(by_epoch=True, max_epochs=12, val_interval=2))),
        (engine, dict(param_scheduler=[dict(type='MultiStepLR', milestones=[8], end=12)])),
        (engine, dict(param_scheduler=[dict(type='LinearLR', end=5, convert_to_iter_based=True)])),
        (engine, dict(default_hooks=dict(c=dict(type='CheckpointHook', interval=1)))),
        (engine, dict(custom_hooks=[dict(type='YOLOXModeSwitchHook', num_last_epochs=15)])),
        (engine, dict(custom_hooks=[dict(type='PipelineSwitchHook', switch_epoch=280)])),
        (mmcv1, dict(lr_config=dict(policy='cyclic', cyclic_times=2, step_ratio_up=0.4))),
        (mmcv1, dict(lr_config=dict(warmup='exp', warmup_iters=5, warmup_by_epoch=True))),
        (mmcv1, dict(evaluation=dict(interval=2), checkpoint_config=dict(interval=3))),
    ],
)
def test_epoch_counts_stay(make, settings):
    tree = halved(make(**settings))
    assert {key: tree[key] for key in settings} == settings


def test_the_old_spelling_of_mmsegs_run_length_is_rescaled():
    assert halved(mmcv1('mmseg', runner=None, total_iters=40))['total_iters'] == 80


def test_an_epoch_of_a_fixed_number_of_batches_keeps_its_samples():
    tree = halved(engine(dict(num_batch_per_epoch=50)))
    assert tree['train_dataloader']['num_batch_per_epoch'] == 100


def test_checkpoints_fall_on_updates_when_the_total_cannot_be_exact():
    checkpoints = dict(c=dict(type='CheckpointHook', by_epoch=False, interval=100))
    config = engine(train_cfg=LOOP, default_hooks=checkpoints)
    changes, warnings = rebatch(config, recipe_for(config, 4), 1, 3)
    tree = changed(config, changes).tree
    assert tree['optim_wrapper']['accumulative_counts'] == 5
    assert tree['optim_wrapper']['optimizer']['lr'] == pytest.approx(0.02 * 15 / 16)
    assert (tree['default_hooks']['c']['interval'], tree['train_cfg']['max_iters']) == (535, 5335)
    assert "15, not the recipe's 16" in warnings[0]


def test_an_average_that_cannot_skip_iterations_slows_down_instead():
    config = engine(custom_hooks=[dict(type='EMAHook', momentum=0.1)])
    changes, _ = rebatch(config, recipe_for(config, 1), 1, 3)
    momentum = changed(config, changes).tree['custom_hooks'][0]['momentum']
    assert (1 - momentum) ** 4 == pytest.approx(0.9**3)


def test_absolute_rates_follow_the_lr_and_other_values_do_not():
    schedulers = [
        dict(type='CosineAnnealingLR', eta_min=0.002),
        dict(type='OneCycleLR', eta_max=[0.1, 0.2]),
        dict(type='CosineAnnealingLR', eta_min_ratio=0.1),
        dict(type='CosineAnnealingMomentum', eta_min=0.9),
        dict(type='CosineAnnealingParamScheduler', param_name='weight_decay', eta_min=0.1),
    ]
    hooks = [dict(type='SimSiamHook', lr=0.02)]
    tree = halved(engine(param_scheduler=schedulers, custom_hooks=hooks), accumulate=False)
    assert tree['param_scheduler'][0]['eta_min'] == 0.001
    assert tree['param_scheduler'][1]['eta_max'] == [0.05, 0.1]
    assert tree['param_scheduler'][2:] == schedulers[2:]
    assert tree['custom_hooks'][0]['lr'] == 0.01
    for key in ('min_lr', 'max_lr'):
        config = mmcv1(lr_config={'policy': 'any', key: 0.1})
        assert halved(config, accumulate=False)['lr_config'][key] == 0.05
        assert halved(config)['lr_config'][key] == 0.1


@pytest.mark.parametrize('make', [engine, mmcv1])
@pytest.mark.parametrize('accumulate', [True, False])
def test_auto_scale_lr_would_scale_by_one_even_from_a_stale_base(make, accumulate):
    config = make(auto_scale_lr=dict(enable=False, base_batch_size=16))
    changes, _ = rebatch(config, recipe_for(config, 64), 2, 2, accumulate=accumulate)
    assert changed(config, changes).tree['auto_scale_lr']['base_batch_size'] == 2 * 2


def test_auto_scale_lr_that_is_on_keeps_giving_the_same_lr():
    tree = halved(engine(auto_scale_lr=dict(enable=True, base_batch_size=16)))
    assert 2 / tree['auto_scale_lr']['base_batch_size'] == 4 / 16


def test_batches_that_divide_the_total_are_preferred():
    config = engine(dict(batch_size=8))
    recipe = recipe_for(config, 3)
    assert allowed_batches(config, recipe, 1) == (8, 6, 4, 3, 2, 1)
    assert allowed_batches(config, recipe, 4) == (8, 6, 3, 2, 1)
    assert allowed_batches(config, recipe, 4, exact=False) == (8, 7, 6, 5, 4, 3, 2, 1)
    assert allowed_batches(config, recipe, 5) == (8, 7, 6, 5, 4, 3, 2, 1)


def test_no_data_source_is_dropped_or_quietly_remixed():
    sampler = dict(type='GroupMultiSourceSampler', batch_size=10, source_ratio=[1, 4])
    config = engine(dict(batch_size=10, sampler=sampler))
    recipe = recipe_for(config, 1)
    assert allowed_batches(config, recipe, 1) == (10, 5)
    assert allowed_batches(config, recipe, 1, exact=False)[-1] == 2
    assert not rebatch(config, recipe, 1, 5).changes[0].changes_results
    assert rebatch(config, recipe, 1, 2).changes[0].changes_results
    with pytest.raises(MMFitError, match=r'1 \+ 0'):
        rebatch(config, recipe, 1, 1)


def test_few_updates_per_epoch_are_pointed_out():
    assert '10 updates per epoch' in warnings_of(engine(), images=40)
    assert warnings_of(engine(), images=4000) == ''
    assert warnings_of(engine(train_cfg=LOOP), images=40) == ''


@pytest.mark.parametrize(
    'config, key',
    [
        (engine(resume=True), 'resume'),
        (mmcv1(resume_from='latest.pth'), 'resume_from'),
        (mmcv1('mmseg', auto_resume=True), 'auto_resume'),
    ],
)
def test_resuming_would_undo_the_patch(config, key):
    assert f'{key} is set' in warnings_of(config)
    assert warnings_of(config, batch=4) == ''


def test_what_cannot_be_kept_is_said():
    assert 'lr is still the one for 4' in warnings_of(engine(), accumulate=False, scale_lr=False)
    assert 'Thaw.after_iters' in warnings_of(
        engine(custom_hooks=[dict(type='Thaw', after_iters=9)])
    )
    yolo = {**MODELS['mmdet'], 'bbox_head': dict(type='YOLOv8Head')}
    assert 'does not know YOLOv8Head' in warnings_of(engine(model=yolo))
    mixed = engine(model=dict(train_cfg=dict(augments=[dict(type='Mixup')])))
    assert 'Mixup' in warnings_of(mixed, batch=1) and not warnings_of(mixed)
    assert 'changes its loss' in warnings_of(engine(model=dict(type='SimCLR')))
    assert 'mmcv 1.6.2' in warnings_of(mmcv1(resume_from='latest.pth'))
    custom = mmcv1(optimizer_config=dict(type='SharpnessHook'))
    assert 'SharpnessHook' in warnings_of(custom)
    assert halved(custom)['optimizer']['lr'] == 0.01


@pytest.mark.parametrize(
    'config, key',
    [
        (engine(), 'train_dataloader.drop_last'),
        (engine(dict(drop_last=True)), None),
        (engine(dict(sampler=dict(type='InfiniteSampler'))), None),
        (
            engine(dict(batch_sampler=dict(type='AspectRatioBatchSampler'))),
            'train_dataloader.batch_sampler.drop_last',
        ),
        (mmcv1('mmcls'), 'data.train_dataloader.drop_last'),
        (mmcv1('mmseg'), None),
        (mmcv1('mmdet'), None),
    ],
)
def test_a_model_that_needs_pairs_is_never_left_a_last_batch_of_one(config, key):
    def keys(**options):
        return set(rebatch(config, recipe_for(config, 1), 1, 2, **options).changes[0].keys)

    assert keys(needs_pairs=True) - keys() == ({key} if key else set())


@pytest.mark.parametrize(
    'milestones', [range(200, 800, 200), numpy.arange(200, 800, 200), {600, 200, 400}]
)
def test_milestones_follow_however_they_are_spelled(milestones):
    steps = dict(type='MultiStepLR', by_epoch=False, milestones=milestones)
    config = engine(**to_tree(dict(param_scheduler=[steps])))
    assert halved(config)['param_scheduler'][0]['milestones'] == [400, 800, 1200]
    assert warnings_of(config) == ''


def test_the_lr_of_a_parameter_group_follows_and_its_multiplier_does_not():
    keys = {'head.fc': dict(lr=0.1), 'backbone': dict(lr_mult=0.1)}
    config = engine(optim_wrapper=dict(optimizer=dict(lr=1), paramwise_cfg=dict(custom_keys=keys)))
    scaled = halved(config, accumulate=False)['optim_wrapper']['paramwise_cfg']['custom_keys']
    assert scaled == {'head.fc': dict(lr=0.05), 'backbone': dict(lr_mult=0.1)}
    assert 'Left as' not in warnings_of(config, accumulate=False)


@pytest.mark.parametrize(
    'settings, key',
    [
        (dict(custom_hooks=[dict(type='Phases', at_iters=[5, 9])]), 'Phases.at_iters'),
        (dict(custom_hooks=[dict(type='Phases', plan=[dict(step=5)])]), 'Phases.plan.0.step'),
        (dict(custom_hooks=[dict(type='Phases', at_iters=range(9))]), 'Phases.at_iters'),
        (dict(custom_hooks=[dict(type='Cool', final_lr=0.1)]), 'Cool.final_lr'),
        (dict(param_scheduler=dict(type='Odd', by_epoch=False, hold_iters=5)), 'Odd.hold_iters'),
        (
            dict(param_scheduler=dict(type='Odd', by_epoch=False, milestones=numpy.ones(2))),
            'Odd.milestones',
        ),
        (dict(model=dict(type='Teacher', burn_in_iters=5)), 'Teacher.burn_in_iters'),
    ],
)
def test_counts_and_rates_that_are_left_alone_are_listed(settings, key):
    assert key in warnings_of(engine(**to_tree(settings)), accumulate=False)


def test_a_static_graph_is_never_given_accumulation_under_ddp():
    config = engine(model_wrapper_cfg=dict(type='MMDistributedDataParallel', static_graph=True))
    changes, warnings = rebatch(config, recipe_for(config, 2), 2, 1)
    assert changed(config, changes).tree['optim_wrapper'] == dict(
        type='OptimWrapper', optimizer=dict(type='SGD', lr=0.005)
    )
    assert 'static_graph' in warnings[0]
    assert halved(config)['optim_wrapper']['accumulative_counts'] == 2
    assert 'without a launcher' in warnings_of(config)

    accumulating = engine(**halved(config))
    changes, _ = rebatch(accumulating, recipe_for(accumulating, 1), 2, 1)
    wrapper = changed(accumulating, changes).tree['optim_wrapper']
    assert (wrapper['accumulative_counts'], wrapper['optimizer']['lr']) == (1, 0.01)
