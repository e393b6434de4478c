"""Configs and mmengine Runners for a tiny mmpretrain classifier."""

import ast
import functools
import itertools
import re
from pathlib import Path
from unittest import mock

import pytest
from mmengine import Config
from mmengine.runner import Runner

from mmfit.core.job import Card, Target
from mmfit.estimation.estimator import Estimator
from tests.hooks.support import (
    WORKERS,
    Log,
    weights,
    write_images,
)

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
DISTRIBUTED = {
    'launcher': 'pytorch',
    'model_wrapper_cfg': {'type': 'MMDistributedDataParallel', 'device_ids': None},
    'work_dir': 'shared',
}
RUNS = itertools.count()


@functools.lru_cache(None)
def images():
    return write_images('../classifier_images', 16, 32)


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


def write_pure_python_config(**hook):
    imports = 'from mmpretrain.engine import EMAHook\nfrom mmfit.hooks import MMFitHook\n'
    text = write_config().read_text().replace("'EMAHook'", 'EMAHook')
    text = re.sub('custom_imports.*', '', text)
    path = Path('pure.py')
    path.write_text(f'{imports}{text}default_hooks.update(mmfit=dict(type=MMFitHook, **{hook!r}))')
    return path


@pytest.fixture(autouse=True)
def quick_start(monkeypatch):
    skip_slow_start(monkeypatch)


def skip_slow_start(monkeypatch):
    """Listing compilers and prettifying the config take longer than one of these runs."""
    monkeypatch.setattr(Runner, '_log_env', mock.Mock())
    monkeypatch.setattr(
        'mmengine.config.config.FormatCode', lambda text, **_: (text, ast.parse(text))
    )
