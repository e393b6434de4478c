import dataclasses

import pytest

from mmfit.config import dialect_for
from mmfit.config.dialects.keys import spelled
from mmfit.config.step_keys import (
    step_settings,
    unfollowed_in_testing,
    unfollowed_keys,
    unmodelled_features,
)
from mmfit.core.job import Settings, Target
from mmfit.estimation.estimator import Estimator
from tests.config.config_samples import engine, mmcv1

SGD = dict(type='SGD', lr=0.1)


def warning(key):
    return f'The estimate does not model {key}, which may change the memory needed.'


def unmodelled_keys(config):
    """With the hooks that are left for the worker to judge."""
    hooks = dialect_for(config).unknown_hooks()
    named = [warning(spelled((*path, 'type'), hook['type'])) for path, hook in hooks]
    named += [each.what for each in unfollowed_keys(config)]
    return [each for each in named if each not in unmodelled_features(config)]


@pytest.mark.parametrize(
    ('config', 'key'),
    [
        (engine(efficient_conv_bn_eval=['backbone']), 'efficient_conv_bn_eval'),
        (engine(compile={}), 'compile'),
        (engine(runner_type='FlexibleRunner'), 'runner_type'),
        (
            engine(model_wrapper_cfg=dict(device_mesh='mesh', bucket_cap_mb=5)),
            'model_wrapper_cfg.device_mesh',
        ),
        (engine(model_wrapper_cfg=dict(type='Mine', size=2)), 'model_wrapper_cfg.type=Mine'),
        (engine(optim_wrapper=dict(optimizer=SGD, offload=False)), 'optim_wrapper.offload'),
        (
            engine(optim_wrapper=dict(a=dict(optimizer=SGD), b=dict(type='Sam', optimizer=SGD))),
            'optim_wrapper.b.type=Sam',
        ),
        (engine(train_cfg=dict(max_epochs=1, replays=2)), 'train_cfg.replays'),
        (engine(val_cfg=dict(type='RetrievalValLoop')), 'val_cfg.type=RetrievalValLoop'),
        (engine(val_evaluator=[dict(collect_device='gpu')]), 'val_evaluator.0.collect_device'),
        (engine(dict(multiprocessing_context='spawn')), 'train_dataloader.multiprocessing_context'),
        (engine(dict(batch_sampler=dict(type='Big'))), 'train_dataloader.batch_sampler.type=Big'),
        (engine(custom_hooks=[dict(type='MyEMAHook')]), 'custom_hooks.0.type=MyEMAHook'),
        (engine(custom_hooks=[dict(type='EMAHook', device='cpu')]), 'custom_hooks.0.device'),
        (engine(default_hooks=dict(mine=dict(type='Bank'))), 'default_hooks.mine.type=Bank'),
        (mmcv1(runner=dict(type='EpochBasedRunnerAmp')), 'runner.type=EpochBasedRunnerAmp'),
        (mmcv1(optimizer_config=dict(type='SamHook')), 'optimizer_config.type=SamHook'),
        (mmcv1(evaluation=dict(metric='bbox', gpu_collect=True)), 'evaluation.gpu_collect'),
        (mmcv1(data=dict(train_dataloader=dict(views=2))), 'data.train_dataloader.views'),
        (mmcv1(log_config=dict(hooks=[dict(type='Mine')])), 'log_config.hooks.0.type=Mine'),
        (mmcv1(workflow=[('train', 1), ('val', 1)]), 'workflow'),
    ],
)
def test_what_is_unmodelled_or_unknown_is_named_but_casts_no_doubt_on_a_misfit(config, key):
    assert unmodelled_keys(config) == [warning(key)]
    assert unmodelled_features(config) == []


@pytest.mark.parametrize(
    'config',
    [
        engine(my_size=3, my_hook=dict(type='Unused'), gradient_as_bucket_view=True),
        engine(efficient_conv_bn_eval=None, compile=False, runner_type='Runner', sync_bn='torch'),
        engine(model_wrapper_cfg=dict(gradient_as_bucket_view=True, find_unused_parameters=True)),
        engine(default_hooks=dict(logger=None, mmfit=dict(type='MMFitHook', gpu='t4'))),
        engine(custom_hooks=[dict(type='ValCapHook', max_edge=800), dict(type='mmdet.EMAHook')]),
        mmcv1(efficient_conv_bn_eval=['backbone'], default_hooks=dict(mine=dict(type='Dead'))),
        mmcv1(optimizer_config=None, custom_hooks=[dict(type='MMFitHook')]),
    ],
)
def test_variables_harmless_keys_and_keys_that_are_off_draw_no_warning(config):
    assert unmodelled_keys(config) == []


@pytest.mark.parametrize(
    ('settings', 'feature'),
    [
        (dict(compile=True), 'torch.compile'),
        (dict(strategy=dict(type='DeepSpeedStrategy')), 'the DeepSpeedStrategy strategy'),
        (dict(model_wrapper_cfg=dict(type='MMFullyShardedDataParallel')), 'MMFullySharded'),
        (dict(custom_hooks=[dict(type='RFSearchHook')]), 'the branches that RFSearchHook adds'),
    ],
)
def test_what_rewrites_the_step_is_told_once(settings, feature):
    (told,) = unmodelled_features(engine(**settings))
    assert told.startswith(f'The estimate does not model {feature}')
    assert unmodelled_keys(engine(**settings)) == []


@pytest.mark.parametrize(
    ('config', 'most_mib', 'spares'),
    [
        (engine(efficient_conv_bn_eval=['backbone']), 0, 'activations'),
        (engine(custom_hooks=[dict(type='EMAHook', device='cpu')]), 0, 'ema'),
        (engine(dict(multiprocessing_context='spawn')), 0, None),
        (mmcv1(workflow=[('train', 1), ('val', 1)]), 0, None),
        (mmcv1(evaluation=dict(pipeline=[{}])), 0, None),
        (mmcv1(runner=dict(type='EpochBasedRunnerAmp')), 0, None),
        (engine(compile=True), None, 'activations'),
        (engine(strategy=dict(type='DeepSpeedStrategy')), None, 'optimizer'),
        (engine(model_wrapper_cfg=dict(type='MMFullyShardedDataParallel')), None, 'parameters'),
        (engine(custom_hooks=[dict(type='RFSearchHook')]), None, None),
        (engine(train_cfg=dict(max_epochs=1, replays=2)), None, None),
        (mmcv1(evaluation=dict(gpu_collect=True)), None, None),
        (mmcv1(optimizer_config=dict(type='SamHook')), None, None),
        (
            engine(custom_hooks=[dict(type='SwitchRecipeHook', schedule=[dict(loss=SGD)])]),
            None,
            None,
        ),
    ],
)
def test_an_unfollowed_key_says_what_it_can_add_and_spare(config, most_mib, spares):
    (found,) = unfollowed_keys(config)
    assert found.most_mib == most_mib
    assert spares in found.may_spare if spares else not found.may_spare


@pytest.mark.parametrize(
    'config',
    [
        engine(custom_hooks=[dict(type='Mine')]),
        engine(default_hooks=dict(mine=dict(type='Mine'))),
        mmcv1(custom_hooks=[dict(type='Mine')]),
        mmcv1(log_config=dict(hooks=[dict(type='TextLoggerHook'), dict(type='Mine')])),
    ],
)
def test_an_unknown_hook_is_left_to_the_training_trace(config):
    sent = dataclasses.replace(config, tree=dialect_for(config).step_tree('train'))
    assert [hook for _, hook in dialect_for(sent).unknown_hooks()] == [dict(type='Mine')]
    assert unfollowed_keys(config) == []


@pytest.mark.parametrize('config', [engine(), mmcv1(), mmcv1('mmseg'), mmcv1('mmcls')])
def test_the_keys_that_mmfit_writes_draw_no_warning(config):
    for edit in (
        lambda dialect: dialect.amp(),
        lambda dialect: dialect.accumulation(4),
        lambda dialect: dialect.whole_batches(),
        lambda dialect: dialect.val_batch(3),
        lambda dialect: dialect.workers(0, 0),
        lambda dialect: dialect.add_hook('mmfit', {'type': 'MMFitHook'}),
    ):
        config = config.edited(edit(dialect_for(config)))
    assert unmodelled_keys(config) == []


@pytest.mark.parametrize('phase', ['train', 'val'])
def test_a_new_setting_reaches_the_trace_and_a_host_setting_does_not(phase):
    @dataclasses.dataclass(frozen=True)
    class Later(Settings):
        channels_last: bool = False

    sent = step_settings(Later(4, 2, train_workers=8, channels_last=True), phase)
    assert (sent.channels_last, sent.train_workers) == (True, 0)


def test_an_estimate_gains_the_warnings_and_keeps_its_figures(workers, stock_config):
    path = stock_config('mmpretrain', 'mmengine', 'resnet/resnet18_8xb16_cifar10.py')
    options = ['efficient_conv_bn_eval=[backbone]']
    estimator = Estimator(workers, Target(gpus=2))
    plain, told = (estimator.estimate(workers.load(path, each)) for each in ([], options))
    assert plain.warnings == ()
    assert told.warnings == (warning('efficient_conv_bn_eval'),)
    assert (told.train.breakdown, told.required_mib) == (plain.train.breakdown, plain.required_mib)
    assert told.train.least_mib < plain.train.least_mib  # the key may save memory


@pytest.mark.parametrize(
    ('package', 'generation', 'folders'),
    [
        ('mmdet', 'mmengine', 'mask_rcnn yolox rtmdet soft_teacher mask2former dino'),
        ('mmdet', 'mmcv1', 'mask_rcnn yolox tood mask2former'),
        ('mmseg', 'mmengine', 'segformer swin beit'),
        ('mmseg', 'mmcv1', 'segformer swin beit'),
        ('mmpretrain', 'mmengine', 'convnext regnet swav mae'),
        ('mmcls', 'mmcv1', 'convnext regnet deit'),
    ],
)
def test_stock_configs_draw_no_warning(workers, stock_config, package, generation, folders):
    for folder in folders.split():
        path = max(stock_config(package, generation, folder).glob('*.py'))
        assert unmodelled_keys(workers.load(path)) == [], path


def test_the_stock_test_loop_is_no_doubt():
    tested = dialect_for(engine(test_cfg=dict(type='TestLoop'))).tested(tta=False)
    assert unfollowed_in_testing(tested) == []
