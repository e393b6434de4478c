"""Fitted children, trained by each package's own train script in the real stacks."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from mmfit.core.job import Card, Target
from mmfit.core.results import FitOptions
from mmfit.estimation.estimator import Estimator
from mmfit.planner.fit import fit_config
from tests.config.config_samples import write
from tests.config.tiny_jobs import (
    BATCH,
    DECAY_AT,
    IMAGES,
    LR,
    RESNET,
    SWIN,
    UPDATES,
    WARM_UP,
    tiny_config,
    write_dataset,
)

pytestmark = pytest.mark.real_stacks

PACKAGES = [
    ('mmdet', 'mmcv1'),
    ('mmseg', 'mmcv1'),
    ('mmcls', 'mmcv1'),
    ('mmdet', 'mmengine'),
    ('mmseg', 'mmengine'),
    ('mmpretrain', 'mmengine'),
]


@dataclass
class Trainer:
    package: str
    generation: str
    folder: Path
    workers: object
    python: Path

    def config(self, name, **options):
        tree = tiny_config(self.package, self.generation, self.folder, **options)
        return write(self.folder / f'{name}.py', tree)

    def fit(self, path, name, gpus=1, forced=(), forbidden=(), **options):
        estimator = Estimator(self.workers, Target(Card('16 GiB', 16384), gpus))
        options = FitOptions(forced=frozenset(forced), forbidden=frozenset(forbidden), **options)
        output = self.folder / f'{name}.py'
        return fit_config(self.workers.load(path), estimator, options, output=output).output

    def train(self, jobs):
        """{name: (config, ranks, *arguments)} -> {name: each rank's record}."""
        listed = [
            dict(config=str(config), work_dir=str(self.folder / name), ranks=ranks, arguments=rest)
            for name, (config, ranks, *rest) in jobs.items()
        ]
        script = Path(__file__).with_name('training_runs.py')
        done = subprocess.run(
            [self.python, script, self.package, write(self.folder / 'jobs', json.dumps(listed))],
            cwd=self.folder,
            env={**os.environ, 'CUDA_VISIBLE_DEVICES': '', 'OMP_NUM_THREADS': '1'},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return {
            name: [json.loads(p.read_text()) for p in sorted((self.folder / name).glob('rank*'))]
            for name in jobs
        }


def distributed_child(trainer):
    """ResNet freezes before DDP wraps it. Swin freezes afterwards, which DDP must be told."""
    backbone, levers = (RESNET, {'freeze', 'checkpoint'})
    if trainer.package == 'mmseg':
        backbone, levers = (SWIN, {'freeze'})
    init = dict(type='Pretrained', checkpoint='pretrained.pth')  # training_runs.py saves it
    original = trainer.config('pretrained', backbone={**backbone, 'init_cfg': init})
    return trainer.fit(original, 'two_ranks', gpus=2, batch=1, forced=levers)


@pytest.fixture(scope='module', params=PACKAGES, ids='-'.join)
def trainer(request, tmp_path_factory, workers, real_python):
    folder = tmp_path_factory.mktemp('training')
    write_dataset(folder)
    return Trainer(*request.param, folder, workers, real_python(request.param[1]))


@pytest.fixture(scope='module')
def ranks(trainer):
    constant, decay = trainer.config('constant'), trainer.config('decay', decay=True)
    # Only mmcv 1.x builds its fp16 hook without a GPU.
    levers = ['checkpoint', *['amp'] * (trainer.generation == 'mmcv1')]
    auto_scale = ('--cfg-options', 'auto_scale_lr.enable=True')
    jobs = {
        'constant': (constant, 1),
        'accumulated': (trainer.fit(constant, 'accumulated', batch=1), 1, *auto_scale),
        'decay': (decay, 1),
        'stretched': (trainer.fit(decay, 'stretched', batch=2, forced=levers), 1),
        'scaled': (trainer.fit(decay, 'scaled', batch=2, forbidden=['accumulate']), 1, *auto_scale),
        'two_ranks': (distributed_child(trainer), 2),
    }
    return trainer.train(jobs)


@pytest.fixture(scope='module')
def runs(ranks):
    return {name: records[0] for name, records in ranks.items()}


def distance(first, second):
    return max(abs(a - b) for one, other in zip(first, second) for a, b in zip(one, other))


def test_the_accumulated_child_ends_with_the_same_weights(runs):
    original, child = runs['constant'], runs['accumulated']
    assert original['updates'] == [[BATCH * (n + 1), LR] for n in range(UPDATES)]
    assert child['updates'] == original['updates']
    assert child['initial'] == original['initial']
    learned = distance(original['initial'], original['final'])
    assert learned > 1e-3
    assert distance(child['final'], original['final']) < 1e-4 * learned


@pytest.mark.parametrize('name, factor', [('stretched', 1), ('scaled', 0.5)])
def test_the_lr_agrees_at_equal_samples_seen(runs, name, factor):
    original, child = dict(runs['decay']['updates']), dict(runs[name]['updates'])
    assert original[BATCH] < LR / 2 and original[BATCH * (DECAY_AT + 1)] < LR / 2
    assert len(child) == UPDATES / factor and max(child) == max(original)
    for samples, lr in original.items():
        if samples <= BATCH * WARM_UP:
            # The ramp moves on with each micro-batch, so it leads by less than one update.
            assert lr - 1e-9 <= child[samples] / factor <= original[samples + BATCH] + 1e-9
        else:
            assert child[samples] / factor == pytest.approx(lr, rel=1e-9)


@pytest.mark.parametrize('name', ['accumulated', 'stretched', 'scaled'])
def test_validation_and_checkpoints_keep_their_place(trainer, runs, name):
    assert runs[name]['validated_at'] == [IMAGES, 2 * IMAGES, 3 * IMAGES]
    saved = {path.stem for path in (trainer.folder / name).glob('*_*.pth')}
    per_iteration = 1 if name == 'accumulated' else 2
    by_iteration = {f'iter_{n * IMAGES // per_iteration}' for n in (1, 2, 3)}
    assert saved in (by_iteration, {'epoch_1', 'epoch_2', 'epoch_3'})


def test_checkpointing_and_fp16_take_effect(trainer, runs):
    assert runs['stretched']['recomputed'] > 0 == runs['decay']['recomputed']
    assert all(runs['stretched']['has_gradient'])
    assert runs['stretched']['half'] == (trainer.generation == 'mmcv1')


def test_freezing_and_checkpointing_under_ddp(trainer, ranks):
    first, second = ranks['two_ranks']
    assert first['final'] == second['final']
    assert first['updates'][0] == [BATCH // 2, LR]
    assert first['has_gradient'] == first['trainable']
    moved = [before != after for before, after in zip(first['initial'], first['final'])]
    frozen = [changed for changed, trains in zip(moved, first['trainable']) if not trains]
    assert frozen and not any(frozen) and sum(moved) > len(moved) / 2
    assert (first['recomputed'] > 0) == (trainer.package != 'mmseg')


def test_fewer_copies_of_the_weights_train_alike_on_two_ranks_and_resume(
    tmp_path, workers, real_python
):
    import torch

    write_dataset(tmp_path)
    trainer = Trainer('mmpretrain', 'mmengine', tmp_path, workers, real_python('mmengine'))
    tree = tiny_config('mmpretrain', 'mmengine', tmp_path)
    groups = dict(custom_keys={'head': dict(lr_mult=2)}, norm_decay_mult=0)
    tree['optim_wrapper'].update(
        optimizer=dict(type='AdamW', lr=0.01, weight_decay=0.1), paramwise_cfg=groups
    )
    tree['param_scheduler'] = [dict(type='ExponentialLR', gamma=0.5), dict(type='LinearMomentum')]
    original = write(tmp_path / 'original.py', tree)
    levers = {'zero', 'bucket-view', 'lean-optimizer'}
    child = trainer.fit(original, 'child', gpus=2, forced=levers, base_batch=2 * BATCH)
    assert all(word in child.read_text() for word in ('ZeroRed', 'bucket_view', 'foreach'))
    jobs = {
        'original': (original, 2),
        'sharded': (child, 2),
        'resumed': (child, 2, '--resume', str(tmp_path / 'sharded' / 'epoch_1.pth')),
    }
    records = trainer.train(jobs)
    assert len(records['resumed'][0]['updates']) == 2 * len(records['original'][0]['updates']) / 3
    wanted, *others = (torch.load(tmp_path / it / 'epoch_3.pth', weights_only=False) for it in jobs)
    for other in others:
        torch.testing.assert_close(other['state_dict'], wanted['state_dict'], rtol=0, atol=1e-6)
        torch.testing.assert_close(other['optimizer']['state'], wanted['optimizer']['state'])
