"""MMFitHook in mmengine's Runner, training a tiny mmpretrain classifier."""

import json
import re
from pathlib import Path
from unittest import mock

import pytest
import torch
from mmengine import Config

import mmfit
from mmfit.config.native import to_tree
from mmfit.core.errors import MMFitError, NoWorkerError
from mmfit.core.tree import Edit, apply_edits
from mmfit.hooks.stored_plan import StoredPlan
from mmfit.hooks.verdict import Verdict
from tests.hooks.support import (
    WORKERS,
    ScriptedGpu,
    assert_identical,
    on_two_ranks,
    raises,
    weights,
)
from tests.hooks.support import hook_environment as hook_environment
from tests.hooks.tiny_classifier import (
    BATCH_ONLY,
    DISTRIBUTED,
    LOOPS,
    batch_and_steps,
    build,
    fitted_file,
    memory_for,
    memory_for_half_a_batch,
    plain_weights,
    train,
    write_config,
    write_pure_python_config,
)
from tests.hooks.tiny_classifier import quick_start as quick_start

pytestmark = pytest.mark.in_stack('mmengine', 'real-mmengine')
real_only = pytest.mark.in_stack('real-mmengine')  # keeps the everyday suite short


@real_only
def test_enough_memory_changes_no_weight():
    runner = train(write_config(gpu='t4', on_misfit='fit'))
    assert_identical(weights(runner.model), plain_weights('epochs'))
    runner.log.assert_no_fault()
    assert 'training needs an estimated' in str(runner.log)
    assert 'training peak predicted' in str(runner.log)
    assert not Path(runner.work_dir, 'mmfit').exists()


def test_measuring_the_worst_batch_changes_no_weight():
    for loop in LOOPS:
        with ScriptedGpu(free=5000).installed() as gpu:
            runner = train(write_config(loop, on_misfit='raise'))
        assert gpu.passes[:3] == [(True, (8, 3, 128, 128))] * 2 + [(False, (1, 3, 128, 128))]
        assert gpu.last_reset == 4  # after the trial steps, the counter is the logger's alone
        assert_identical(weights(runner.model), plain_weights(loop))
        runner.log.assert_no_fault()
        assert 'the worst training batch took 850 MiB' in str(runner.log)
        assert re.search(r'training peak predicted \d+ MiB, measured 850 MiB', str(runner.log))
        scalars = Path(runner.log_dir, 'vis_data', 'scalars.json').read_text().splitlines()
        assert json.loads(scalars[0])['train_peak_mib'] == 850
        assert 'val_peak_mib' in json.loads(scalars[-1])


def test_fit_trains_as_the_written_config_does():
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


@real_only
def test_fit_checkpoints_the_live_model():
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


@real_only
def test_fit_keeps_the_schedule_of_a_config_whose_lr_was_scaled():
    hook = {'on_misfit': 'fit', 'memory': memory_for_half_a_batch(), 'without': BATCH_ONLY}
    parent = write_config('iterations', extra="train_dataloader['batch_size'] = 16", **hook)
    child = mmfit.fit(parent, gpu='t4', batch=8, without_levers='accumulate').output
    live = train(child)
    assert (*batch_and_steps(live), live.iter) == (4, 2, 16)
    assert live.cfg.optim_wrapper.optimizer.lr == 0.005


@real_only
def test_a_plan_can_change_validation_and_add_a_hook():
    runner = build(write_config('iterations', on_misfit='fit'))
    old = to_tree(runner.cfg)
    cap = {'type': 'ValCapHook', 'max_edge': 64}
    edits = [
        Edit(('custom_imports', 'imports'), ['mmfit.hooks', 'mmfit.hooks.val_cap']),
        Edit(('custom_hooks',), [*old['custom_hooks'], cap]),
        Edit(('val_dataloader', 'batch_size'), 2),
        Edit(('val_dataloader', 'dataset', 'pipeline', 1, 'scale'), (64, 64)),
    ]
    verdict = Verdict(
        'too large', plan=StoredPlan.between(old, apply_edits(old, edits), 1, 'fitted.py')
    )
    planned = mock.patch('mmfit.hooks.check.Check.verdict', side_effect=[verdict, Verdict()])
    with planned, ScriptedGpu(free=5000).installed() as gpu:
        runner.train()
    assert gpu.passes[-1] == (False, (2, 3, 64, 64))
    assert [hook.max_edge for hook in runner.hooks if hasattr(hook, 'max_edge')] == [64]
    assert_identical(weights(runner.model), plain_weights('iterations'))


def test_a_resumed_run_keeps_its_plan():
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


@real_only
def test_raise_stops_and_leaves_a_config_that_trains():
    runner = build(write_config(memory=memory_for_half_a_batch()), **{'train_cfg.max_epochs': 1})
    with raises(MMFitError, 'training needs') as caught:
        runner.train()
    assert runner.iter == 0
    assert f'written to {fitted_file(runner)}' in str(caught.value)
    assert "_base_ = ['../../epochs " in fitted_file(runner).read_text()
    assert train(fitted_file(runner)).epoch == 1


@real_only
def test_fit_stops_when_the_live_levers_are_not_enough():
    runner = build(write_config(memory=memory_for_half_a_batch(), on_misfit='fit'))
    runner._train_dataloader = runner.build_dataloader(runner._train_dataloader, seed=1)
    with raises(MMFitError, 'not enough. A config that fits was written'):
        runner.train()


@real_only
def test_warn_goes_on_and_names_the_host():
    runner = train(write_config(memory='100MiB', host_memory='64MiB', on_misfit='warn'))
    assert 'of host RAM, and the limit is 64 MiB' in str(runner.log)
    assert '--memory 100MiB --host-memory 64MiB' in str(runner.log)
    assert_identical(weights(runner.model), plain_weights('epochs'))


@real_only
def test_results_change_only_where_that_is_allowed():
    torch.save({'unused': torch.ones(1)}, 'pretrained.pth')
    extra = "model['backbone']['init_cfg'] = dict(type='Pretrained', checkpoint='pretrained.pth')"
    hook = {
        'on_misfit': 'fit',
        'memory': memory_for(model__backbone__frozen_stages=1),
        'without': ['batch', 'checkpoint', 'amp', 'train-size'],
    }
    with raises(MMFitError, 'No config that fits was found'):  # only the margin is short
        train(write_config('iterations', extra=extra, **hook))
    live = train(write_config('iterations', extra=extra, allow=['freeze'], **hook))
    assert not live.model.backbone.conv1.weight.requires_grad
    assert_identical(weights(live.model), weights(train(fitted_file(live)).model))


@real_only
def test_a_pure_python_config_is_fitted_live():
    memory = memory_for_half_a_batch()
    live = train(write_pure_python_config(on_misfit='fit', memory=memory, without=BATCH_ONLY))
    live.log.assert_no_fault()
    assert batch_and_steps(live) == (4, 2)
    assert 'read_base' in fitted_file(live).read_text()
    assert_identical(weights(live.model), weights(train(fitted_file(live)).model))


@real_only
def test_the_python_api_gives_a_pure_python_config_that_trains():
    cfg = Config.fromfile(str(write_pure_python_config()))
    result = mmfit.fit(cfg, memory=memory_for_half_a_batch(), without_levers=BATCH_ONLY)
    assert batch_and_steps(train(result.config)) == (4, 2)


@real_only
def test_without_a_worker_it_still_measures_and_watches():
    missing = mock.Mock(side_effect=NoWorkerError('No Python can trace.', 'Run: mmfit setup'))
    with mock.patch.multiple(WORKERS, load=missing, for_config=missing):
        with ScriptedGpu(free=5000).installed():
            runner = train(write_config(on_misfit='fit'))
        with ScriptedGpu(free=800).installed(), raises(MMFitError, "mmfit fit '"):
            train(write_config(on_misfit='fit'))
    for words in ('mmfit setup', 'batch took 850 MiB', 'not predicted, measured 850 MiB'):
        assert words in str(runner.log)
    assert_identical(weights(runner.model), plain_weights('epochs'))


@real_only
def test_a_fault_inside_mmfit_never_ends_the_run():
    bug = mock.Mock(side_effect=KeyError('a bug'))
    in_watcher = mock.patch('mmfit.hooks.watcher.Watcher._follow_floor', bug)
    for place in (
        'hooks.check.Estimator',
        'hooks.check.Check._running_config',
        'runtime.engine.EngineSteps.validate',
    ):
        in_check = mock.patch(f'mmfit.{place}', bug)
        with ScriptedGpu(free=5000).installed(), in_check, in_watcher:
            runner = train(write_config(on_misfit='raise'))
        assert 'mmfit could not' in str(runner.log)
        assert 'stopped watching' in str(runner.log)
        assert_identical(weights(runner.model), plain_weights('epochs'))


@real_only
def test_another_world_size_is_pointed_out():
    child = mmfit.fit(write_config(gpu='t4'), gpu='t4', gpus=2, batch=4).output
    runner = train(child, **{'train_cfg.max_epochs': 1})
    assert 'fitted for a world size of 2, and this run has 1' in str(runner.log)


def test_the_python_api_gives_a_config_that_trains():
    cfg = Config.fromfile(str(write_config()))
    result = mmfit.fit(cfg, memory=memory_for_half_a_batch(), without_levers=BATCH_ONLY)
    runner = train(result.config)
    assert (*batch_and_steps(runner), runner.iter) == (4, 2, 8)
    assert cfg.train_dataloader.batch_size == 8


@real_only
def test_validating_alone_is_not_checked():
    runner = build(write_config(memory='1MiB', on_misfit='fit'))
    assert 'accuracy/top1' in runner.val()


def train_rank(path, **options):
    runner = train(path, **DISTRIBUTED, **options)
    parameters = {name: each.detach() for name, each in runner.model.module.named_parameters()}
    return batch_and_steps(runner), parameters, str(runner.log)


def with_budgets(path, *budgets):
    return lambda rank: train_rank(path, **{'default_hooks.mmfit.memory': budgets[rank]})


def test_two_ranks_agree_on_the_plan_of_the_tighter():
    path = write_config('iterations', on_misfit='fit', without=BATCH_ONLY)
    first, second = on_two_ranks(with_budgets(path, '80GiB', memory_for_half_a_batch(gpus=2)))
    assert first[0] == second[0] == (4, 2), (first, second)
    assert_identical(first[1], second[1])
    assert 'rank 1 has' in first[2]
    (fitted,) = Path('shared/mmfit').glob('*.py')
    assert_identical(first[1], on_two_ranks(lambda rank: train_rank(fitted))[0][1])


@real_only
def test_two_ranks_wrap_a_rebuilt_model_again():
    path = write_config('iterations', on_misfit='fit', without=['batch'])
    tight = memory_for(2, model__backbone__with_cp=True)
    first, second = on_two_ranks(with_budgets(path, tight, '80GiB'))
    assert 'checkpoint:' in first[2]
    assert_identical(first[1], second[1])


def test_two_ranks_stop_together():
    path = write_config('iterations', without=BATCH_ONLY)
    first, second = on_two_ranks(with_budgets(path, '80GiB', memory_for_half_a_batch(gpus=2)))
    assert first == second
    assert 'MisfitError' in first


def test_two_ranks_stop_together_when_one_cannot_apply_the_plan():
    path = write_config('iterations', on_misfit='fit', without=BATCH_ONLY)
    work = with_budgets(path, memory_for_half_a_batch(gpus=2), '80GiB')

    def failing_on_rank_1(rank):
        if rank == 1:
            mock.patch('mmfit.hooks.startup.Rebuild', side_effect=OSError('no more files')).start()
        return work(rank)

    first, second = on_two_ranks(failing_on_rank_1)
    assert first == second
    assert 'OSError on rank 1: no more files' in first


@real_only
def test_two_ranks_measure_against_the_tighter_and_outlive_a_fault():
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
    assert 'training batch ran out of memory, where rank 1 has 800 MiB' in first[2]
    assert 'stopped watching memory on rank 1' in second[2]
    assert_identical(first[1], on_two_ranks(lambda rank: train_rank(plain))[0][1])


def reduced_batch_norm(self, x):
    """Talks to the other ranks in the middle of a step, as SyncBN does on a GPU."""
    if self.training:
        count = torch.ones(1)
        torch.distributed.all_reduce(count)
        assert count == 2
    return torch.nn.modules.batchnorm._BatchNorm.forward(self, x)
