import itertools
from dataclasses import replace
from fractions import Fraction

import pytest

from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError
from mmfit.core.tree import Reference, lookup
from tests.config.config_samples import engine, mmcv1

CLIP = dict(max_norm=5)


def made(config, maker, *arguments, **options):
    return config.edited(getattr(dialect_for(config), maker)(*arguments, **options))


def keys(config, maker, *arguments):
    return {edit.key: edit.value for edit in getattr(dialect_for(config), maker)(*arguments)}


@pytest.mark.parametrize(
    'config, batch, edited',
    [
        (mmcv1(), 4, ['data.samples_per_gpu']),
        (mmcv1(data={}), 2, ['data.samples_per_gpu']),
        (mmcv1(data=dict(imgs_per_gpu=6)), 6, ['data.imgs_per_gpu']),
        (
            mmcv1(data=dict(imgs_per_gpu=6, samples_per_gpu=4)),
            6,
            ['data.imgs_per_gpu', 'data.samples_per_gpu'],
        ),
        (
            mmcv1(data=dict(train_dataloader=dict(samples_per_gpu=8))),
            8,
            ['data.train_dataloader.samples_per_gpu'],
        ),
        *(
            (
                mmcv1(package, dict(samples_per_gpu=4, train_dataloader=dict(samples_per_gpu=8))),
                8,
                ['data.train_dataloader.samples_per_gpu'],
            )
            for package in ('mmcls', 'mmseg')
        ),
        (engine(), 4, ['train_dataloader.batch_size']),
        (
            engine(dict(batch_sampler=dict(type='AspectRatioBatchSampler', batch_size=8))),
            8,
            ['train_dataloader.batch_size', 'train_dataloader.batch_sampler.batch_size'],
        ),
        (
            engine(dict(sampler=dict(type='MultiSourceSampler', batch_size=4))),
            4,
            ['train_dataloader.batch_size', 'train_dataloader.sampler.batch_size'],
        ),
        (
            engine(custom_hooks=[dict(type='SwAVHook', batch_size=4)]),
            4,
            ['train_dataloader.batch_size', 'custom_hooks.0.batch_size'],
        ),
    ],
)
def test_the_batch_key_that_wins_is_read_and_edited(config, batch, edited):
    assert dialect_for(config).settings().train_batch == batch
    assert keys(config, 'batch', 1) == dict.fromkeys(edited, 1)
    assert dialect_for(made(config, 'batch', 1)).settings().train_batch == 1


def test_a_batch_size_for_each_dataset_shrinks_in_proportion():
    config = engine(dict(batch_size=[8, 32]))
    dialect = dialect_for(config)
    assert dialect.settings().train_batch == 32
    assert keys(config, 'batch', 8) == {'train_dataloader.batch_size': [2, 8]}
    assert dialect.keeps_source_mix(8) and not dialect.keeps_source_mix(6)
    assert '0 + 3' in dialect.batch_refusal(3)


@pytest.mark.parametrize('value', [0, '4', 2.5, True])
def test_a_batch_that_is_not_a_count_is_named(value):
    with pytest.raises(MMFitError, match='train_dataloader.batch_size is'):
        dialect_for(engine(dict(batch_size=value))).settings()


@pytest.mark.parametrize(
    'config, batch, key',
    [
        (mmcv1('mmcls'), 4, 'data.val_dataloader.samples_per_gpu'),
        (mmcv1('mmseg'), 1, 'data.val_dataloader.samples_per_gpu'),
        (mmcv1('mmdet'), 1, 'data.val_dataloader.samples_per_gpu'),
        (mmcv1(data=dict(val=dict(samples_per_gpu=8))), 8, 'data.val.samples_per_gpu'),
        (engine(), 2, 'val_dataloader.batch_size'),
    ],
)
def test_the_validation_batch(config, batch, key):
    assert dialect_for(config).settings().val_batch == batch
    assert keys(config, 'val_batch', 3) == {key: 3}
    assert keys(config, 'val_batch', batch) == {}


def test_a_config_without_validation():
    config = engine(val_dataloader=None)
    assert dialect_for(config).settings().val_batch is None
    assert dialect_for(config).dataset_path('val') is None
    assert keys(config, 'val_batch', 1) == {}


@pytest.mark.parametrize(
    'config, expected',
    [
        (mmcv1('mmdet'), {'fp16': dict(loss_scale='dynamic')}),
        (mmcv1('mmcls'), {'fp16': dict(loss_scale='dynamic')}),
        *(
            (
                config,
                {
                    'optimizer_config.type': 'Fp16OptimizerHook',
                    'optimizer_config.loss_scale': 'dynamic',
                },
            )
            for config in (
                mmcv1('mmseg'),
                mmcv1('mmseg', fp16=dict(loss_scale=512.0)),
                mmcv1('mmdet', optimizer_config=dict(type='OptimizerHook')),
            )
        ),
        (
            engine(),
            {'optim_wrapper.type': 'AmpOptimWrapper', 'optim_wrapper.loss_scale': 'dynamic'},
        ),
    ],
)
def test_each_package_has_its_own_amp_switch(config, expected):
    assert dialect_for(config).settings().amp is None
    assert keys(config, 'amp') == expected
    half = made(config, 'amp')
    assert dialect_for(half).settings().amp == 'float16'
    assert keys(half, 'amp') == {}


def test_bfloat16_is_read_and_kept():
    wrapper = dict(type='AmpOptimWrapper', dtype='bfloat16', optimizer=dict(lr=1))
    config = engine(optim_wrapper=wrapper)
    assert dialect_for(config).settings().amp == 'bfloat16'
    assert keys(config, 'amp') == {}


@pytest.mark.parametrize('package', ['mmdet', 'mmcls', 'mmseg'])
@pytest.mark.parametrize('order', list(itertools.permutations([('amp',), ('accumulation', 4)])))
def test_amp_and_accumulation_share_one_hook_in_either_order(package, order):
    config = mmcv1(package)
    for step in order:
        config = made(config, *step)
    assert config.tree['optimizer_config'] == dict(
        type='GradientCumulativeFp16OptimizerHook',
        cumulative_iters=4,
        loss_scale='dynamic',
        grad_clip=CLIP,
    )
    assert config.tree.get('fp16') is None


@pytest.mark.parametrize('fp16, scale', [({}, 512.0), (dict(loss_scale=64.0), 64.0)])
def test_an_inherited_loss_scale_moves_into_the_cumulative_hook(fp16, scale):
    tree = made(mmcv1(fp16=fp16), 'accumulation', 2).tree
    assert tree['fp16'] is None
    assert repr(tree['optimizer_config']['loss_scale']) == repr(scale)


def test_mmseg_does_not_take_its_top_level_fp16_for_training():
    tree = made(mmcv1('mmseg', fp16=dict(loss_scale=512.0)), 'accumulation', 2).tree
    assert tree['optimizer_config']['type'] == 'GradientCumulativeOptimizerHook'
    assert tree['fp16'] == dict(loss_scale=512.0)


def test_arguments_that_the_new_hook_would_refuse_are_dropped():
    config = mmcv1('mmcls', optimizer_config=dict(grad_clip=CLIP, coalesce=False))
    assert 'coalesce' not in made(config, 'accumulation', 2).tree['optimizer_config']
    config = mmcv1(optimizer_config=dict(detect_anomalous_params=True))
    assert made(config, 'amp').tree['optimizer_config'] == {}


def test_a_custom_optimizer_hook_or_wrapper_is_never_replaced():
    dialect = dialect_for(mmcv1(optimizer_config=dict(type='SharpnessHook')))
    assert 'SharpnessHook' in dialect.accumulation_refusal()
    for maker in (dialect.amp, lambda: dialect.accumulation(2)):
        with pytest.raises(MMFitError, match='SharpnessHook'):
            maker()
    wrapper = dict(type='SharpnessWrapper', optimizer=dict(lr=1))
    assert 'SharpnessWrapper' in dialect_for(engine(optim_wrapper=wrapper)).amp_refusal()


def test_the_swin_forks_hook_accumulates_through_its_own_key():
    hook = dict(type='DistOptimizerHook', update_interval=1, use_fp16=True)
    config = mmcv1(optimizer_config=hook)
    assert dialect_for(config).settings().amp == 'float16'
    assert keys(config, 'accumulation', 4) == {'optimizer_config.update_interval': 4}


def test_every_optimizer_of_several_is_edited():
    member = dict(optimizer=dict(type='SGD', lr=0.1))
    config = engine(optim_wrapper=dict(constructor='Two', student=member, teacher=member))
    assert keys(config, 'accumulation', 2) == {
        'optim_wrapper.student.accumulative_counts': 2,
        'optim_wrapper.teacher.accumulative_counts': 2,
    }
    assert list(keys(config, 'lr_factor', Fraction(1, 2)).values()) == [0.05, 0.05]


@pytest.mark.parametrize(
    'config',
    [
        engine(dict(num_workers=4, persistent_workers=True, prefetch_factor=4)),
        replace(engine(dict(num_workers=4)), package='mmpretrain'),
        mmcv1('mmcls'),
        mmcv1('mmseg', dict(samples_per_gpu=2, workers_per_gpu=2, prefetch_factor=4)),
        mmcv1('mmdet', dict(workers_per_gpu=2, persistent_workers=True)),
    ],
)
def test_no_workers_also_turns_off_what_needs_them(config):
    assert dialect_for(config).settings().persistent_workers
    settings = dialect_for(made(config, 'workers', 0, 0)).settings()
    assert (settings.train_workers, settings.val_workers) == (0, 0)
    assert not settings.persistent_workers
    assert settings.prefetch_factor == 2


def test_one_loaders_workers_change_alone_where_the_package_allows():
    settings = dialect_for(made(mmcv1('mmseg'), 'workers', val=1)).settings()
    assert (settings.train_workers, settings.val_workers) == (2, 1)
    # mmdet's shared key overwrites the loaders' own.
    assert made(mmcv1('mmdet'), 'workers', val=1).tree['data']['workers_per_gpu'] == 1


def test_find_unused_parameters_goes_where_the_runner_reads_it():
    assert keys(engine(), 'find_unused_parameters') == {'find_unused_parameters': True}
    wrapped = engine(model_wrapper_cfg=dict(type='MMDistributedDataParallel'))
    assert keys(wrapped, 'find_unused_parameters') == {
        'model_wrapper_cfg.find_unused_parameters': True
    }


def test_hooks_and_imports_join_the_inherited_ones():
    ema, hook = dict(type='EMAHook'), dict(type='MMFitHook')
    inherited = dict(custom_hooks=[ema], custom_imports=dict(imports='projects'))
    for config, where in ((engine(**inherited), 'default_hooks'), (mmcv1(**inherited), '')):
        config = made(made(config, 'add_import', 'mmfit.hooks'), 'add_hook', 'mmfit', hook)
        assert config.tree['custom_imports']['imports'] == ['projects', 'mmfit.hooks']
        assert config.tree['custom_hooks'] == ([ema] if where else [ema, hook])
        assert lookup(config.tree, 'default_hooks', 'mmfit') == (hook if where else None)
        assert keys(config, 'add_import', 'mmfit.hooks') == {}
        assert keys(config, 'add_hook', 'mmfit', hook) == {}


def test_a_lazy_config_imports_the_hook_because_it_ignores_custom_imports():
    config = replace(engine(), style='lazy')
    assert keys(config, 'add_hook', 'mmfit', dict(type='MMFitHook')) == {
        'default_hooks.mmfit': dict(type=Reference('mmfit.hooks', 'MMFitHook'))
    }


@pytest.mark.parametrize(
    'config',
    [
        engine(optim_wrapper=dict(optimizer=dict(type='SGD', lr=0.1, weight_decay='1e-4'))),
        mmcv1(optimizer=dict(type='SGD', lr=0.1, weight_decay='1e-4')),
    ],
)
def test_a_number_that_yaml_read_as_text_is_named(config):
    with pytest.raises(MMFitError, match=r"(?s)optimizer.weight_decay is the text '1e-4'.*1\.0e-4"):
        dialect_for(config).settings()
