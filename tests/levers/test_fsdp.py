"""The child's training, on two CPU ranks for its weights and on the card for its memory."""

import json
import os
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest

from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, LoadedConfig, Target
from mmfit.core.results import FitOptions
from mmfit.estimation.estimator import Estimator
from mmfit.levers.base import Unavailable
from mmfit.planner.fit import fit_config
from tests.config.config_samples import write
from tests.config.tiny_jobs import BATCH, SIDE, tiny_config, write_dataset
from tests.levers.offers import offered
from tests.planner.arithmetic_jobs import Arithmetic, fit, job
from tests.planner.small_configs import classifier
from tests.support.card.estimates import allocator_mib, estimate_without_cudnn
from tests.support.card.jobs import Job
from tests.support.stacks import ROOT

TORCH = '.'.join(version('torch').split('.')[:2])


def vit(width, layers, **others):
    arch = dict(embed_dims=width, num_layers=layers, num_heads=2, feedforward_channels=4 * width)
    return dict(type='VisionTransformer', arch=arch, **others)


def sharded(workers, path, *levers, **options):
    estimator = Estimator(workers, Target(Card('roomy', 10**5, (8, 6)), 2))
    wishes = FitOptions(forced=frozenset({'fsdp', *levers}), **options)
    return fit_config(workers.load(path), estimator, wishes)


@pytest.mark.parametrize(
    ('config', 'reason'),
    [
        (job(generation='mmcv1'), 'has no FSDP'),
        (LoadedConfig(job().tree, 'mmpose', 'mmengine'), 'only the plain Runner'),
        (job(custom_hooks=[dict(type='EMAHook')]), '`EMAHook` may not work'),
        (job(sync_bn='torch'), '`sync_bn` may not work'),
        (job(optim_wrapper=dict(optimizer=dict(type='Lamb'))), 'one of SGD'),
        (job(), 'no large, repeated blocks'),
    ],
)
def test_what_it_leaves_alone(config, reason):
    with pytest.raises(Unavailable, match=reason):
        offered('fsdp', config, gpus=8)


def test_it_does_not_go_with_zero():
    with pytest.raises(MMFitError, match='fsdp and zero cannot be used together'):
        fit(job(), Arithmetic(20000, gpus=8), forced=['fsdp', 'zero'])


def test_frozen_weights_of_a_unit_that_trains_get_gradients_and_one_gpu_a_launcher(workers):
    lora = dict(type='LoRAModel', module=vit(512, 4), alpha=1, rank=4, targets=[dict(type='qkv')])
    policy = dict(type='mmfit.hooks.fsdp.blocks_of_type', types=['TransformerEncoderLayer'])
    strategy = dict(type='FSDPStrategy', model_wrapper=dict(auto_wrap_policy=policy))
    tree = classifier(lora, 512, neck=None, runner_type='FlexibleRunner', strategy=strategy)
    step = Estimator(workers, Target(gpus=1)).train(workers.adopt(tree))
    assert step.breakdown['gradients'] == pytest.approx(step.breakdown['parameters'], rel=0.05)
    assert step.overheads['nccl']


def test_a_unit_that_is_entered_past_its_wrapper_is_named(workers):
    policy = dict(type='mmfit.hooks.fsdp.blocks_of_type', types=['LinearClsHead'])
    strategy = dict(type='FSDPStrategy', model_wrapper=dict(auto_wrap_policy=policy))
    config = workers.adopt(classifier(runner_type='FlexibleRunner', strategy=strategy))
    (warning,) = Estimator(workers, Target(gpus=2)).train(config).warnings
    assert 'the weights of head are used without calling it' in warning


@pytest.mark.slow
@pytest.mark.parametrize(
    'more', [(), pytest.param(('amp', 'checkpoint'), marks=pytest.mark.exhaustive)]
)
def test_the_child_trains_on_the_card_that_it_asks_for(trainer, workers, tmp_path, more):
    tree = classifier(vit(512, 8), 512, batch=4, neck=None)
    tree['model']['head']['type'] = 'VisionTransformerClsHead'
    tree['optim_wrapper'] = dict(optimizer=dict(type='AdamW'), clip_grad=dict(max_norm=1))
    tree['optim_wrapper']['optimizer']['lr'] = 1e-3
    result = sharded(workers, write(tmp_path / 'vit.py', tree), *more, batch=4, base_batch=16)
    job = Job(result.output, ranks=2, iterations=4, val_iterations=0, timeout=120)
    estimate = estimate_without_cudnn(workers, job, TORCH)
    outcome = trainer.run(replace(job, mib=allocator_mib(estimate)))
    assert (outcome.out_of_memory, outcome.iterations, estimate.verdict) == ('', 4, 'fits')
    assert outcome.train_mib <= estimate.train.allocated_mib < 1.25 * outcome.train_mib
    assert outcome.train_mib < 0.75 * result.before.train.allocated_mib


@pytest.mark.slow
def test_the_child_fine_tunes_to_the_same_weights_and_resumes(workers, run_in_stack, tmp_path):
    import torch

    write_dataset(tmp_path)
    tree = tiny_config('mmpretrain', 'mmengine', tmp_path, backbone=vit(224, 2, img_size=SIDE))
    head = dict(type='VisionTransformerClsHead', in_channels=224, init_cfg=None)
    tree['model'].update(neck=None, head={**tree['model']['head'], **head})
    groups = dict(custom_keys={'layers.0.attn': dict(lr_mult=2)}, flat_decay_mult=0)
    tree['optim_wrapper'].update(paramwise_cfg=groups, clip_grad=dict(max_norm=0.1))
    tree['optim_wrapper']['optimizer']['weight_decay'] = 0.1
    tree['default_hooks']['checkpoint']['save_best'] = 'auto'
    start = {'backbone.layers.1.ln1.weight': torch.full((224,), 2.0)}
    torch.save({**start, 'head.layers.head.bias': torch.ones(1000)}, tmp_path / 'start.pth')
    original = write(tmp_path / 'original.py', {**tree, 'load_from': 'start.pth'})
    child = sharded(workers, original, 'checkpoint', batch=2, base_batch=2 * BATCH).output
    on_cpu = ['--cfg-options', 'strategy.model_wrapper.device_id=cpu']
    runs = {
        'whole': (original, []),
        'sharded': (child, on_cpu),
        'resumed': (child, ['--resume', 'sharded/epoch_1.pth', *on_cpu]),
    }
    jobs = [
        dict(config=str(config), work_dir=str(tmp_path / name), ranks=2, arguments=arguments)
        for name, (config, arguments) in runs.items()
    ]
    layout = workers.for_config(workers.load(child)).layout
    environ = {**layout.environ(), 'TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD': '1', 'OMP_NUM_THREADS': '1'}
    script, plan = Path(ROOT, 'tests/config/training_runs.py'), tmp_path / 'jobs'
    arguments = (script, 'mmpretrain', write(plan, json.dumps(jobs)))
    done = run_in_stack('mmpretrain', 'mmengine', *arguments, cwd=os.fspath(tmp_path), env=environ)
    assert done.returncode == 0, done.stderr[-6000:]
    assert json.loads((tmp_path / 'sharded' / 'rank0.json').read_text())['recomputed'] > 0
    wanted, *others = (torch.load(tmp_path / it / 'epoch_3.pth', weights_only=False) for it in runs)
    for other in others:
        torch.testing.assert_close(other['state_dict'], wanted['state_dict'], rtol=0, atol=1e-6)
