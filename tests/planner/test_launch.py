"""The printed command, taken through a shell and the framework's own parser."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from mmfit.arguments import make_target
from mmfit.config.option_words import option_words
from mmfit.core.difference import same
from mmfit.core.results import Estimate, HostEstimate, PhaseEstimate
from mmfit.core.tree import Edit
from mmfit.estimation.estimator import Estimator
from mmfit.planner.launch import allocator_setting, launch_command
from mmfit.report.other_cards import spare_mib
from tests.config.config_samples import engine, mmcv1, write


def arguments_of(command, folder, script):
    """What reaches Python, with the package's real dist_train.sh."""
    write(folder / 'tools' / 'dist_train.sh', script.read_text())
    shown = 'import json, sys; print(json.dumps(sys.argv[1:]))'
    write(folder / 'bin' / 'python', f'#!{sys.executable}\n{shown}\n').chmod(0o755)
    line = f'PATH="$PWD/bin:$PATH"; {command}'
    return json.loads(subprocess.check_output(['bash', '-c', line], cwd=folder))


@pytest.mark.parametrize('name', ['net.py', 'my net.py'])
def test_the_command_survives_the_distributed_script(workers, stock_config, tmp_path, name):
    script = Path(stock_config('mmdet', 'mmengine', '')).parent / 'tools' / 'dist_train.sh'
    path = write(tmp_path / name, engine(steps=[1], part=dict(a=1, b=2)).tree)
    given = {
        'steps': [6, 9],
        'sizes': [(1, 2), (3,)],
        'names': ('cat', 'dog'),
        'part': dict(_delete_=True, c=dict(d=None)),
    }
    config = workers.load(path, given)
    words = arguments_of(launch_command(config, path, 2, config.overrides), tmp_path, script)
    assert str(path) in words
    again = workers.load(path, words[words.index('--cfg-options') + 1 :])
    assert same(again.tree, config.tree)


@pytest.mark.parametrize('value', ['two words', 'a,b', '12', 'None', [dict(a=1)]])
def test_no_command_is_given_that_would_set_something_else(value):
    edits = (Edit(('note',), value),)
    assert option_words(edits, {}) == ([], ['note'])
    assert launch_command(engine(), Path('net.py'), 1, edits) == ''


@pytest.mark.parametrize(
    'config, command',
    [
        (mmcv1('mmdet'), 'bash tools/dist_train.sh net.py 1'),
        (mmcv1('mmcls'), 'bash tools/dist_train.sh net.py 1'),
        (mmcv1('mmseg'), 'python tools/train.py net.py'),
        (engine(), 'python tools/train.py net.py'),
    ],
)
def test_sync_bn_gets_a_launcher_where_the_script_does_not_revert_it(config, command):
    assert launch_command(config, Path('net.py'), 1) == 'python tools/train.py net.py'
    synced = config.edited([Edit(('model', 'backbone', 'norm_cfg'), dict(type='SyncBN'))])
    assert launch_command(synced, Path('net.py'), 1) == command


def test_the_buckets_and_nccl_of_that_launch_are_counted(workers, load_stock):
    plain = load_stock('mmcls', 'mmcv1', 'resnet/resnet18_8xb16_cifar10.py')
    synced = plain.edited([Edit(('model', 'backbone', 'norm_cfg'), dict(type='SyncBN'))])
    estimator = Estimator(workers, make_target('t4'))
    assert not estimator.train(plain).breakdown.get('ddp')
    parts = estimator.train(synced).breakdown
    assert parts['ddp'] == pytest.approx(parts['parameters'], abs=2)
    assert estimator.train(plain).overheads['nccl'] == 0
    estimate, card = estimator.estimate(synced), estimator.target.card
    assert estimate.train.overheads['nccl'] == estimate.val.overheads['nccl'] > 0
    assert spare_mib(estimate, card) == card.memory_mib - estimate.required_mib


@pytest.mark.parametrize(
    ('card', 'torch', 'is_set'),
    [(950, '2.1', 1), (950, '2.0', 0), (850, '2.1', 0), (1000, '2.1', 0)],
)
def test_expandable_segments_where_fragmentation_alone_decides(card, torch, is_set):
    step = PhaseEstimate(900, 1000, (), {}, {'fragmentation': 100})
    target = make_target(memory=f'{card}MiB', torch=torch)
    estimate = Estimate('', 'mmdet', 'mmengine', target, step, None, HostEstimate(0))
    assert ('expandable_segments:True' in allocator_setting(estimate)) == is_set
