"""MMFitHook in mmengine's Runner, training a tiny mmpretrain classifier."""

import ast
import functools
import itertools
import json
import re
from pathlib import Path
from unittest import mock

import torch
from hook_cases import (
    WORKERS,
    Log,
    ScriptedGpu,
    assert_identical,
    assert_in,
    main,
    on_two_ranks,
    raises,
    weights,
    write_images,
)
from mmengine import Config
from mmengine.runner import Runner

import mmfit
from mmfit.config.native import to_tree
from mmfit.core.errors import MMFitError, NoWorkerError
from mmfit.core.job import Card, Target
from mmfit.core.tree import Edit, apply_edits
from mmfit.estimation.estimator import Estimator
from mmfit.hooks.live_edits import Plan
from mmfit.hooks.verdict import Verdict

CONFIG = """
default_scope = 'mmpretrain'
randomness = dict(seed=1)
data_preprocessor = dict(num_classes=2, mean=[128] * 3, std=[64] * 3)
model = dict(
    type='ImageClassifier',
    backbone=dict(
        type='ResNet', depth=50, stem_channels=4, base_channels=4,
        num_stages=1, strides=[1], dilations=[1], out_indices=[0]),
    neck=dict(type='GlobalAveragePooling'),
    head=dict(type='LinearClsHead', num_classes=2, in_channels=16))
pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(128, 128)),
    dict(type='RandomFlip', prob={flip}),
    dict(type='PackInputs')]
dataset = dict(type='CustomDataset', data_prefix={images!r}, pipeline=pipeline)
train_dataloader = dict(
    batch_size=8,
    dataset=dataset,
    collate_fn=dict(type='default_collate'),
    sampler=dict(type={sampler!r}, shuffle=True))
val_dataloader = dict(
    batch_size=1,
    dataset=dict(dataset, indices=2),
    collate_fn=dict(type='default_collate'),
    sampler=dict(type='DefaultSampler', shuffle=False))
val_cfg = dict()
val_evaluator = dict(type='Accuracy')
train_cfg = {loop}
optim_wrapper = dict(optimizer=dict(type='AdamW', lr=0.01), clip_grad=dict(max_norm=1))
param_scheduler = [dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=3)]
custom_hooks = [dict(type='EMAHook', momentum=0.2)]
custom_imports = dict(imports=['mmfit.hooks'])
default_hooks = dict(logger=dict(type='LoggerHook', interval=1), checkpoint={checkpoint})
"""
LOOPS = {
    'epochs': {
        'loop': 'dict(by_epoch=True, max_epochs=2, val_interval=2)',
        'checkpoint': "dict(type='CheckpointHook', interval=1)",
        'sampler': 'DefaultSampler',
    },
    'iterations': {
        'loop': 'dict(by_epoch=False, max_iters=4, val_interval=4)',
        'checkpoint': "dict(type='CheckpointHook', interval=2, by_epoch=False)",
        'sampler': 'InfiniteSampler',
    },
}
BATCH_ONLY = ['checkpoint', 'amp']
RUNS = itertools.count()


@functools.lru_cache(None)
def images():
    return write_images('../images', 16, 32)


def write_config(loop='epochs', flip=0.5, extra='', **hook):
    path = Path(f'{loop} {next(RUNS)}.py').absolute()
    if hook:
        extra += f"\ndefault_hooks['mmfit'] = dict(type='MMFitHook', **{hook!r})"
    path.write_text(CONFIG.format(images=images(), flip=flip, **LOOPS[loop]) + extra)
    return path


def build(config, **options):
    cfg = config if isinstance(config, Config) else Config.fromfile(str(config))
    name = f'run{next(RUNS)}'
    cfg.merge_from_dict({'work_dir': name, 'log_level': 'ERROR', **options})
    # Names must differ, or runs that start within one second share a logger and a message hub.
    cfg.experiment_name = name
    runner = Runner.from_cfg(cfg)
    runner.log = Log(runner.logger)
    return runner


def train(config, **options):
    runner = build(config, **options)
    runner.train()
    return runner


@functools.lru_cache(None)
def plain_weights(loop):
    return weights(train(write_config(loop)).model)


@functools.lru_cache(None)
def memory_for(gpus=1, **options):
    """Just enough for the config with these options, and too little for it without them."""
    estimator = Estimator(WORKERS, Target(Card('', 10_000), gpus))
    keys = {key.replace('__', '.'): value for key, value in options.items()}
    path = write_config()
    whole, less = (estimator.estimate(WORKERS.load(path, each)).required_mib for each in ({}, keys))
    assert less < whole
    return f'{less}MiB'


def memory_for_half_a_batch(gpus=1):
    return memory_for(gpus, train_dataloader__batch_size=4, optim_wrapper__accumulative_counts=2)


def fitted_file(runner):
    (path,) = Path(runner.work_dir).glob('mmfit/*.py')
    return path


def batch_and_steps(runner):
    return runner.train_dataloader.batch_size, runner.optim_wrapper._accumulative_counts


def case_enough_memory_changes_no_weight():
    runner = train(write_config(gpu='t4', on_misfit='fit'))
    assert_identical(weights(runner.model), plain_weights('epochs'))
    runner.log.assert_no_fault()
    assert_in('training needs an estimated', runner.log)
    assert_in('training peak predicted', runner.log)
    assert not Path(runner.work_dir, 'mmfit').exists()


def case_measuring_the_worst_batch_changes_no_weight():
    for loop in LOOPS:
        with ScriptedGpu(free=5000).installed() as gpu:
            runner = train(write_config(loop, on_misfit='raise'))
        assert gpu.passes[:3] == [(True, (8, 3, 128, 128))] * 2 + [(False, (1, 3, 128, 128))]
        assert gpu.last_reset == 4  # after the trial steps, the counter is the logger's alone
        assert_identical(weights(runner.model), plain_weights(loop))
        runner.log.assert_no_fault()
        assert_in('the worst training batch took 850 MiB', runner.log)
        assert re.search(r'training peak predicted \d+ MiB, measured 850 MiB', str(runner.log))
        scalars = Path(runner.log_dir, 'vis_data', 'scalars.json').read_text().splitlines()
        assert json.loads(scalars[0])['train_peak_mib'] == 850
        assert 'val_peak_mib' in json.loads(scalars[-1])


def case_fit_trains_as_the_written_config_does():
    for loop in LOOPS:
        hook = {'on_misfit': 'fit', 'memory': memory_for_half_a_batch(), 'without': BATCH_ONLY}
        scaled = 'auto_scale_lr = dict(enable=True, base_batch_size=16)'
        if loop == 'iterations':  # whose loader starts its workers before any hook is called
            scaled += "\ntrain_dataloader['num_workers'] = 1\nrandomness['diff_rank_seed'] = True"
        live = train(write_config(loop, extra=scaled, **hook))
        live.log.assert_no_fault()
        assert (*batch_and_steps(live), live.iter) == (4, 2, 8)
        assert len(list(Path(live.work_dir).glob('*.pth'))) == 2
        written = train(fitted_file(live))
        assert not Path(written.work_dir, 'mmfit').exists()
        assert_identical(weights(live.model), weights(written.model))
        averages = [
            weights(hook.ema_model)
            for runner in (live, written)
            for hook in runner.hooks
            if hasattr(hook, 'ema_model')
        ]
        assert_identical(*averages)


def case_fit_checkpoints_the_live_model():
    hook = (
        f"type='MMFitHook', on_misfit='fit', memory='{memory_for(model__backbone__with_cp=True)}'"
    )
    hook += ", without=['batch'], priority='LOWEST'"
    live = build(write_config(extra=f'custom_hooks.append(dict({hook}))'))
    held_by_a_script = live.model
    live.train()
    live.log.assert_no_fault()
    assert live.model.backbone.layer1[0].with_cp
    assert_identical(weights(live.model), weights(train(fitted_file(live)).model))
    assert_identical(weights(live.model), weights(held_by_a_script))


def case_fit_keeps_the_schedule_of_a_config_whose_lr_was_scaled():
    hook = {'on_misfit': 'fit', 'memory': memory_for_half_a_batch(), 'without': BATCH_ONLY}
    parent = write_config('iterations', extra="train_dataloader['batch_size'] = 16", **hook)
    child = mmfit.fit(parent, gpu='t4', batch=8, without_levers='accumulate').output
    live = train(child)
    assert (*batch_and_steps(live), live.iter) == (4, 2, 16)
    assert live.cfg.optim_wrapper.optimizer.lr == 0.005


def case_a_plan_can_change_validation_and_add_a_hook():
    runner = build(write_config('iterations', on_misfit='fit'))
    old = to_tree(runner.cfg)
    cap = {'type': 'ValCapHook', 'max_edge': 64}
    edits = [
        Edit(('custom_imports', 'imports'), ['mmfit.hooks', 'mmfit.hooks.val_cap']),
        Edit(('custom_hooks',), [*old['custom_hooks'], cap]),
        Edit(('val_dataloader', 'batch_size'), 2),
        Edit(('val_dataloader', 'dataset', 'pipeline', 1, 'scale'), (64, 64)),
    ]
    verdict = Verdict('too large', plan=Plan.between(old, apply_edits(old, edits), 1, 'fitted.py'))
    planned = mock.patch('mmfit.hooks.check.examine', side_effect=[verdict, Verdict()])
    with planned, ScriptedGpu(free=5000).installed() as gpu:
        runner.train()
    assert gpu.passes[-1] == (False, (2, 3, 64, 64))
    assert [hook.max_edge for hook in runner.hooks if hasattr(hook, 'max_edge')] == [64]
    assert_identical(weights(runner.model), plain_weights('iterations'))


def case_a_resumed_run_keeps_its_plan():
    for loop, first in (('epochs', 'epoch_1.pth'), ('iterations', 'iter_4.pth')):
        hook = {'on_misfit': 'fit', 'memory': memory_for_half_a_batch(), 'without': BATCH_ONLY}
        path = write_config(loop, flip=0.0, **hook)  # no checkpoint holds the state of the RNG
        unbroken = train(path)
        checkpoint = str(Path(unbroken.work_dir, first))
        on_a_larger_card = {'default_hooks.mmfit.memory': '80GiB'}
        Path(unbroken.work_dir, 'last_checkpoint').write_text(checkpoint)
        found = {'work_dir': unbroken.work_dir} if loop == 'epochs' else {'load_from': checkpoint}
        resumed = train(path, resume=True, **found, **on_a_larger_card)
        resumed.log.assert_no_fault()
        assert batch_and_steps(resumed) == (4, 2)
        assert_identical(weights(resumed.model), weights(unbroken.model))
    by_hand = build(path, custom_hooks=[], **on_a_larger_card)  # EMAHook cannot resume by hand
    by_hand.resume(checkpoint)
    with raises(MMFitError, f'Resume with {fitted_file(unbroken)}'):
        by_hand.train()


def case_raise_stops_and_leaves_a_config_that_trains():
    runner = build(write_config(memory=memory_for_half_a_batch()), **{'train_cfg.max_epochs': 1})
    with raises(MMFitError, 'training needs') as caught:
        runner.train()
    assert runner.iter == 0
    assert_in(f'written to {fitted_file(runner)}', caught[0])
    assert_in("_base_ = ['../../epochs ", fitted_file(runner).read_text())
    assert train(fitted_file(runner)).epoch == 1


def case_fit_stops_when_the_live_levers_are_not_enough():
    runner = build(write_config(memory=memory_for_half_a_batch(), on_misfit='fit'))
    runner._train_dataloader = runner.build_dataloader(runner._train_dataloader, seed=1)
    with raises(MMFitError, 'not enough. A config that fits was written'):
        runner.train()


def case_warn_goes_on_and_names_the_host():
    runner = train(write_config(memory='100MiB', host_memory='64MiB', on_misfit='warn'))
    assert_in('of host RAM, and the limit is 64 MiB', runner.log)
    assert_in('--memory 100MiB --host-memory 64MiB', runner.log)
    assert_identical(weights(runner.model), plain_weights('epochs'))


def case_a_measured_misfit_outranks_the_estimate():
    with ScriptedGpu(free=5000, val=5000).installed():
        runner = build(write_config(without=['val-cap']))
        with raises(MMFitError, 'the worst validation batch ran out of memory'):
            runner.train()


def case_an_estimate_that_no_measurement_confirms_only_warns():
    broken = mock.patch('mmfit.hooks.check.measure_config', side_effect=KeyError('a bug'))
    with ScriptedGpu(free=20, train=1, val=1, floor=1).installed(), broken:
        runner = train(write_config('iterations', on_misfit='raise'))
    assert_in('no measurement bears the estimate out', runner.log)
    assert runner.iter == 4


def case_results_change_only_where_that_is_allowed():
    torch.save({'unused': torch.ones(1)}, 'pretrained.pth')
    extra = "model['backbone']['init_cfg'] = dict(type='Pretrained', checkpoint='pretrained.pth')"
    hook = {
        'on_misfit': 'fit',
        'memory': memory_for(model__backbone__frozen_stages=1),
        'without': ['batch', 'checkpoint', 'amp', 'train-size'],
    }
    with raises(MMFitError, 'freeze (changes results)'):
        train(write_config('iterations', extra=extra, **hook))
    live = train(write_config('iterations', extra=extra, allow=['freeze'], **hook))
    assert not live.model.backbone.conv1.weight.requires_grad
    assert_identical(weights(live.model), weights(train(fitted_file(live)).model))


def write_pure_python_config(**hook):
    imports = 'from mmpretrain.engine import EMAHook\nfrom mmfit.hooks import MMFitHook\n'
    text = write_config().read_text().replace("'EMAHook'", 'EMAHook')
    text = re.sub('custom_imports.*', '', text)
    path = Path('pure.py')
    path.write_text(f'{imports}{text}default_hooks.update(mmfit=dict(type=MMFitHook, **{hook!r}))')
    return path


def case_a_pure_python_config_is_fitted_live():
    memory = memory_for_half_a_batch()
    live = train(write_pure_python_config(on_misfit='fit', memory=memory, without=BATCH_ONLY))
    live.log.assert_no_fault()
    assert batch_and_steps(live) == (4, 2)
    assert_in('read_base', fitted_file(live).read_text())
    assert_identical(weights(live.model), weights(train(fitted_file(live)).model))


def case_the_python_api_gives_a_pure_python_config_that_trains():
    cfg = Config.fromfile(str(write_pure_python_config()))
    result = mmfit.fit(cfg, memory=memory_for_half_a_batch(), without_levers=BATCH_ONLY)
    assert batch_and_steps(train(result.config)) == (4, 2)


def case_without_a_worker_it_still_measures_and_watches():
    missing = mock.Mock(side_effect=NoWorkerError('No Python can trace.', 'Run: mmfit setup'))
    with mock.patch.multiple(WORKERS, load=missing, for_config=missing):
        with ScriptedGpu(free=5000).installed():
            runner = train(write_config(on_misfit='fit'))
        with ScriptedGpu(free=800).installed(), raises(MMFitError, "mmfit fit '"):
            train(write_config(on_misfit='fit'))
    for words in ('mmfit setup', 'batch took 850 MiB', 'not predicted, measured 850 MiB'):
        assert_in(words, runner.log)
    assert_identical(weights(runner.model), plain_weights('epochs'))


def case_without_a_worker_a_compiled_models_misfit_only_warns():
    missing = mock.Mock(side_effect=NoWorkerError('No Python can trace.', 'Run: mmfit setup'))
    no_worker = mock.patch.multiple(WORKERS, load=missing, for_config=missing)
    gpu = ScriptedGpu(free=5000, val=5000)
    with no_worker, gpu.installed(), mock.patch.object(Runner, '_maybe_compile'):
        path = write_config('iterations', extra='compile = True', on_misfit='raise')
        runner = build(path)
        with raises(RuntimeError, 'CUDA out of memory'):
            runner.train()
    assert_in('features that the check does not follow', runner.log)
    assert runner.iter == 4


def case_a_fault_inside_mmfit_never_ends_the_run():
    bug = mock.Mock(side_effect=KeyError('a bug'))
    in_watcher = mock.patch('mmfit.hooks.watcher.Watcher._follow_floor', bug)
    for place in ('check.Estimator', 'source.running_config', 'steps.EngineSteps.val'):
        in_check = mock.patch(f'mmfit.hooks.{place}', bug)
        with ScriptedGpu(free=5000).installed(), in_check, in_watcher:
            runner = train(write_config(on_misfit='raise'))
        assert_in('mmfit could not', runner.log)
        assert_in('stopped watching', runner.log)
        assert_identical(weights(runner.model), plain_weights('epochs'))


def case_out_of_memory_is_explained_and_let_through():
    for phase, gpu in (('training', ScriptedGpu(500)), ('validation', ScriptedGpu(900, val=900))):
        with gpu.installed():
            runner = build(write_config('iterations', on_misfit='warn'))
            with raises(RuntimeError, 'CUDA out of memory'):
                runner.train()
        (report,) = [line for line in runner.log.lines if 'ran out of GPU memory' in line]
        for words in (f'{phase} ran out', 'x3x128x128', '.png', '32x32', 'mmfit fit '):
            assert_in(words, report)


def case_another_world_size_is_pointed_out():
    child = mmfit.fit(write_config(gpu='t4'), gpu='t4', gpus=2, batch=4).output
    runner = train(child, **{'train_cfg.max_epochs': 1})
    assert_in('fitted for a world size of 2, and this run has 1', runner.log)


def case_the_python_api_gives_a_config_that_trains():
    cfg = Config.fromfile(str(write_config()))
    result = mmfit.fit(cfg, memory=memory_for_half_a_batch(), without_levers=BATCH_ONLY)
    runner = train(result.config)
    assert (*batch_and_steps(runner), runner.iter) == (4, 2, 8)
    assert cfg.train_dataloader.batch_size == 8


def case_validating_alone_is_not_checked():
    runner = build(write_config(memory='1MiB', on_misfit='fit'))
    assert 'accuracy/top1' in runner.val()


DISTRIBUTED = {
    'launcher': 'pytorch',
    'model_wrapper_cfg': {'type': 'MMDistributedDataParallel', 'device_ids': None},
    'work_dir': 'shared',
}


def train_rank(path, **options):
    runner = train(path, **DISTRIBUTED, **options)
    parameters = {name: each.detach() for name, each in runner.model.module.named_parameters()}
    return batch_and_steps(runner), parameters, str(runner.log)


def with_budgets(path, *budgets):
    return lambda rank: train_rank(path, **{'default_hooks.mmfit.memory': budgets[rank]})


def case_two_ranks_agree_on_the_plan_of_the_tighter():
    path = write_config('iterations', on_misfit='fit', without=BATCH_ONLY)
    first, second = on_two_ranks(with_budgets(path, '80GiB', memory_for_half_a_batch(gpus=2)))
    assert first[0] == second[0] == (4, 2), (first, second)
    assert_identical(first[1], second[1])
    assert_in('rank 1 has', first[2])
    (fitted,) = Path('shared/mmfit').glob('*.py')
    assert_identical(first[1], on_two_ranks(lambda rank: train_rank(fitted))[0][1])


def case_two_ranks_wrap_a_rebuilt_model_again():
    path = write_config('iterations', on_misfit='fit', without=['batch'])
    tight = memory_for(2, model__backbone__with_cp=True)
    first, second = on_two_ranks(with_budgets(path, tight, '80GiB'))
    assert_in('checkpoint:', first[2])
    assert_identical(first[1], second[1])


def case_two_ranks_stop_together():
    path = write_config('iterations', without=BATCH_ONLY)
    first, second = on_two_ranks(with_budgets(path, '80GiB', memory_for_half_a_batch(gpus=2)))
    assert first == second
    assert_in('MisfitError', first)


def case_two_ranks_stop_together_when_one_cannot_apply_the_plan():
    path = write_config('iterations', on_misfit='fit', without=BATCH_ONLY)
    work = with_budgets(path, memory_for_half_a_batch(gpus=2), '80GiB')

    def failing_on_rank_1(rank):
        if rank == 1:
            mock.patch('mmfit.hooks.start.Rebuild', side_effect=OSError('no more files')).start()
        return work(rank)

    first, second = on_two_ranks(failing_on_rank_1)
    assert first == second
    assert_in('OSError on rank 1: no more files', first)


def case_two_ranks_measure_against_the_tighter_and_outlive_a_fault():
    plain = write_config('iterations')
    path = write_config('iterations', on_misfit='warn')
    step = mock.patch.object(torch.nn.BatchNorm2d, 'forward', reduced_batch_norm)

    def work(rank):
        gpu = ScriptedGpu(free=5000)
        with gpu.installed(), step:
            if rank == 1:
                gpu.capacity = mock.Mock(side_effect=[800, OSError('the driver is gone')])
            return train_rank(path)

    first, second = on_two_ranks(work)
    assert_in('training batch ran out of memory, where rank 1 has 800 MiB', first[2])
    assert_in('stopped watching memory on rank 1', second[2])
    assert_identical(first[1], on_two_ranks(lambda rank: train_rank(plain))[0][1])


def reduced_batch_norm(self, x):
    """Talks to the other ranks in the middle of a step, as SyncBN does on a GPU."""
    if self.training:
        count = torch.ones(1)
        torch.distributed.all_reduce(count)
        assert count == 2
    return torch.nn.modules.batchnorm._BatchNorm.forward(self, x)


def only_parse(text, **options):
    return text, ast.parse(text)


if __name__ == '__main__':
    # Listing compilers and prettifying the config take longer than one of these runs.
    mock.patch.object(Runner, '_log_env').start()
    mock.patch('mmengine.config.config.FormatCode', only_parse).start()
    main(globals())
