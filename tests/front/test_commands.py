"""The commands and the Python API, on a small real model."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from ruamel.yaml import YAML

import mmfit
from mmfit.cli import main
from mmfit.config.native import to_native

ROOT = Path(__file__).resolve().parents[2]

JOB = """\
print('a config may print')
default_scope = 'mmpretrain'
model = dict(
    type='ImageClassifier',
    backbone=dict(type='ResNet', depth=18, num_stages=1, strides=(1,), dilations=(1,),
                  out_indices=(0,)),
    neck=dict(type='GlobalAveragePooling'),
    head=dict(type='LinearClsHead', in_channels=64, num_classes=10))
train_dataloader = dict(
    batch_size=128,
    sampler=dict(type='DefaultSampler'),
    dataset=dict(type='ImageNet', data_root='absent', pipeline=[
        dict(type='LoadImageFromFile'), dict(type='Resize', scale=224), dict(type='PackInputs')]))
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))
train_cfg = dict(by_epoch=True, max_epochs=1)
"""
SMALL = ('--memory', '2GiB')  # too small for JOB as it is, and enough for a part of its batch


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, workers):
    """A current folder that holds job.py, on a machine with no GPU and with warm workers."""
    (tmp_path / 'job.py').write_text(JOB)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '')
    monkeypatch.setattr('mmfit.stacks.Workers', lambda *_, **__: nullcontext(workers))
    return tmp_path


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main(arguments)
    stdout = out.getvalue()
    return SimpleNamespace(exit_code=stop.value.code, stdout=stdout, output=stdout + err.getvalue())


def document(*arguments, status=0):
    result = run(*arguments, '--json')
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_estimate_json_keeps_its_contract():
    answer = document('estimate', 'job.py', '--gpu', 't4', '--gpus', '2', '--torch', '1.13')
    expected = {
        'schema': 1,
        'config': 'job.py',
        'package': 'mmpretrain',
        'generation': 'mmengine',
        'gpus': 2,
        'torch': '1.13',
        'val': None,
        'target': {'name': 'Tesla T4', 'memory_mib': 14913},
        'fits': True,
        'warnings': [],
    }
    assert {key: answer[key] for key in expected} == expected
    train = answer['train']
    assert train['input_shape'] == [128, 3, 224, 224]
    assert sum(train['breakdown'].values()) == train['allocated_mib'] < train['required_mib']
    assert answer['host']['required_mib'] > 0
    assert answer['assumptions']


def test_estimate_exits_0_whatever_the_verdict():
    assert document('estimate', 'job.py', *SMALL)['fits'] is False
    answer = document('estimate', 'job.py')
    assert (answer['target'], answer['fits']) == (None, None)


def test_the_next_command_of_an_estimate_fits_the_same_job(folder):
    overrides = ('--cfg-options', 'optim_wrapper.optimizer.lr=0.2', 'note=a b')
    report = run('estimate', 'job.py', *SMALL, *overrides).stdout
    assert report.startswith('Does not fit a card of 2.0 GiB: training needs')
    program, *arguments = shlex.split(report.splitlines()[-1])
    assert [program, *arguments] == ['mmfit', 'fit', 'job.py', *SMALL, *overrides]
    assert run(*arguments).stdout.startswith('Fitted to 1 x 2.0 GiB')
    assert 'lr=0.2' in (folder / 'job_fit.py').read_text()


def test_fit_writes_once_and_only_when_asked(folder):
    dry = document('fit', 'job.py', *SMALL, '--dry-run')
    assert (dry['output'], names(folder)) == (None, ['job.py'])

    answer = document('fit', 'job.py', *SMALL, '--hook', '-o', 'child.py')
    assert (answer['before']['fits'], answer['after']['fits']) == (False, True)
    assert Path(answer['output']).read_text() == answer['text']
    assert 'MMFitHook' in answer['text']
    assert {'lever', 'keys', 'why', 'changes_results'} <= set(answer['changes'][0])

    (folder / 'child.py').write_text('mine')
    assert '--force' in document('fit', 'job.py', *SMALL, '-o', 'child.py', status=2)['error']
    assert (folder / 'child.py').read_text() == 'mine'
    document('fit', 'job.py', *SMALL, '-o', 'child.py', '--force')
    assert '_base_' in (folder / 'child.py').read_text()
    assert (folder / 'job.py').read_text() == JOB


def test_when_nothing_fits_it_exits_1_and_its_next_command_names_a_card_that_does(folder):
    result = run('fit', 'job.py', '--memory', '300MiB', '--keep-recipe')
    assert (result.exit_code, names(folder)) == (1, ['job.py'])
    assert result.stdout.startswith('Nothing fits')
    assert document(*shlex.split(result.stdout.splitlines()[-1])[1:])['fits']


def test_check_goes_on_past_a_bad_file_and_an_error_outranks_a_misfit(folder):
    (folder / 'small.py').write_text("_base_ = 'job.py'\ntrain_dataloader = dict(batch_size=32)")
    (folder / 'broken.py').write_text('model = dict(')
    result = run('check', 'broken.py', 'job.py', 'small.py', *SMALL)
    assert result.exit_code == 2
    assert [line.split()[:2] for line in result.stdout.splitlines()] == [
        ['ERROR', 'broken.py:'],
        ['FAIL', 'job.py:'],
        ['ok', 'small.py:'],
    ]
    absent, small = document('check', 'absent.py', 'small.py', *SMALL, status=2)
    assert (absent['config'], 'absent.py' in absent['error']) == ('absent.py', True)
    assert (small['config'], small['fits']) == ('small.py', True)
    assert run('check', 'small.py', 'job.py', *SMALL).exit_code == 1
    assert run('check', 'small.py', *SMALL).exit_code == 0


def test_check_catches_a_change_to_the_base_of_a_fitted_config(folder):
    document('fit', 'job.py', *SMALL, '--torch', '2.1')
    (answer,) = document('check', '.')
    assert answer['config'] == 'job_fit.py'
    assert (answer['target']['memory_mib'], answer['torch']) == (2048, '2.1')

    (folder / 'job.py').write_text(JOB.replace('scale=224', 'scale=448'))
    assert run('check', 'job_fit.py').exit_code == 1
    assert run('check', 'job_fit.py', '--gpu', 't4').exit_code == 0


def test_the_batch_curve_is_what_estimate_says_at_each_batch(folder):
    document('estimate', 'job.py', *SMALL, '--html', 'report.html')
    page = (folder / 'report.html').read_text(encoding='utf-8')
    points = dict(re.findall(r'<title>batch (\d+): ([\d.]+) GiB', page))
    assert {'32', '64', '128', '256'} <= set(points)
    half = document('estimate', 'job.py', *SMALL, '--cfg-options', 'train_dataloader.batch_size=64')
    assert points['64'] == f'{half["train"]["required_mib"] / 1024:.1f}'

    document('fit', 'job.py', *SMALL, '--batch', '32', '--html', 'report.html')
    page = (folder / 'report.html').read_text(encoding='utf-8')
    assert '+ train_dataloader.batch_size = 32' in page


@pytest.mark.parametrize(
    'command, cause',
    [
        ('estimate absent.py', 'absent.py'),
        ('estimate no_base.py', 'gone.py'),
        ('estimate syntax.py', 'line 1'),
        ('estimate other.py', 'diagnose'),
        ('fit job.py --gpu t4 --cfg-options model.backbone.type=NoSuchNet', 'NoSuchNet'),
        ('estimate job.py --cfg-options batch', 'batch'),
        ('estimate job.py --import no_such_fork', 'no_such_fork'),
        ('estimate job.py --gpu v100', 'v100-32gb'),
        ('estimate job.py --gpu t4 --memory 8GiB', 'only one'),
        ('estimate job.py --memory 16', 'unit'),
        ('estimate job.py --gpus 0', '--gpus'),
        ('estimate job.py --gpus many', '--gpus'),
        ('estimate job.py --torch new', '--torch'),
        ('estimate job.py --image-size 0x5', '--image-size'),
        ('estimate job.py --objects -3', '--objects'),
        ('estimate job.py --nonsense', '--nonsense'),
        ('estimate job.py --html absent/report.html', 'no folder'),
        ('estimate job.py --html notes.html', '--force'),
        ('estimate job.py --html job.py --force', 'config'),
        ('estimate', 'CONFIG'),
        ('estimat job.py', 'estimate'),
        ('fit job.py', '--gpu'),
        ('fit job.py --gpu t4 --with fp16', 'amp'),
        ('fit job.py --gpu t4 --with amp --without amp', 'both'),
        ('fit job.py --gpu t4 --batch 0', '--batch'),
        ('fit job.py --memory 2GiB -o absent/child.py', 'no folder'),
        ('fit job.py --memory 2GiB -o job.py --force', 'itself'),
        ('check job.py --gpu voodoo', 'voodoo'),
    ],
)
def test_bad_input_gets_a_cause_and_a_remedy_and_leaves_no_file(command, cause, folder):
    (folder / 'no_base.py').write_text("_base_ = ['gone.py']")
    (folder / 'syntax.py').write_text('model = dict(,)')
    (folder / 'other.py').write_text('batch_size = 4')
    (folder / 'notes.html').write_text('<p>mine')
    before = {path: path.read_bytes() for path in folder.iterdir()}

    result = run(*command.split(), '--json')
    error = json.loads(result.stdout)['error']
    assert result.exit_code == 2
    assert cause in error
    assert '\n' in error
    assert 'Traceback' not in result.output
    assert 'unexpectedly' not in error
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_check_passes_nothing_that_it_could_not_judge(folder):
    (folder / 'empty').mkdir()
    untargeted, empty = document('check', 'job.py', 'empty', status=2)
    assert '--gpu' in untargeted['error']
    assert 'holds no config' in empty['error']


def test_the_api_takes_a_path_or_a_config_and_leaves_the_config_alone(folder, workers):
    config = to_native(workers.load('job.py').tree, 'mmengine')
    by_path = mmfit.estimate(folder / 'job.py', memory='2GiB')
    assert mmfit.estimate(config, memory='2GiB').train == by_path.train

    result = mmfit.fit(config, memory='2GiB', batch=32)
    assert (result.fits, result.output, names(folder)) == (True, None, ['job.py'])
    assert result.config.train_dataloader.batch_size == 32
    assert result.config.optim_wrapper.accumulative_counts == 4
    assert config.train_dataloader.batch_size == 128

    assert mmfit.fit('job.py', memory='2GiB', batch=32).output == folder / 'job_fit.py'
    with pytest.raises(mmfit.MMFitError, match='ambiguous'):
        mmfit.estimate('job.py', gpu='v100')


def test_a_config_object_keeps_the_recipe_in_its_file_name(folder):
    from mmengine import Config

    (folder / 'job_4xb128.py').write_text(JOB)
    result = mmfit.fit(Config.fromfile('job_4xb128.py'), memory='2GiB', batch=32)
    assert result.config.optim_wrapper.accumulative_counts == 4 * 128 // 32


def test_a_terminated_run_still_prints_its_document_and_stops_its_worker(folder):
    pid_file = folder / 'pid'
    pid_file.touch()
    (folder / 'slow.py').write_text(
        f'import os, time\nopen({str(pid_file)!r}, "w").write(str(os.getpid()))\ntime.sleep(600)\n'
    )
    command = [sys.executable, '-m', 'mmfit', 'estimate', str(folder / 'slow.py'), '--json']
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as front:
        while front.poll() is None and not pid_file.read_text():
            time.sleep(0.05)
        front.terminate()
        assert json.load(front.stdout)['error'] == 'Interrupted.'
    assert front.returncode == 130
    assert not psutil.pid_exists(int(pid_file.read_text()))


def imported_by(*arguments):
    command = [sys.executable, '-X', 'importtime', *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    return done.stdout, set(re.findall(r'\| +(\w+)$', done.stderr, re.M))


@pytest.mark.parametrize('arguments', [['--help'], ['fit', '--help'], ['gpus']])
def test_help_and_gpus_stay_light(arguments):
    out, modules = imported_by('-m', 'mmfit', *arguments)
    assert '--gpu' in out
    assert 'click' in modules
    assert not modules & {'torch', 'numpy', 'mmengine', 'mmcv'}


def test_importing_the_package_needs_no_dependency():
    _, modules = imported_by('-S', '-c', 'import mmfit')
    assert 'mmfit' in modules


def test_the_pre_commit_hooks_run(folder):
    (folder / 'configs').mkdir()
    document('fit', 'job.py', *SMALL, '-o', 'configs/child.py')
    for hook in YAML(typ='safe').load(ROOT / '.pre-commit-hooks.yaml'):
        assert re.search(hook['files'], 'configs/child.py')
        files = ['configs/child.py'] if hook.get('pass_filenames', True) else []
        result = run(*hook['entry'].split()[1:], *hook.get('args', []), *files)
        assert result.stdout.startswith('ok    configs/child.py: Fits')


def readme_commands():
    text = (ROOT / 'README.md').read_text(encoding='utf-8')
    code = '\n'.join(re.findall(r'^```sh\n(.*?)^```', text, re.M | re.S))
    lines = (shlex.split(line, comments=True) for line in code.splitlines())
    return [words[1:] for words in lines if words[:1] in (['mmfit'], ['tools/run.sh'])]


def test_the_readmes_commands_run_in_order(folder):
    shutil.copytree(ROOT / 'configs', folder / 'configs')
    commands = readme_commands()
    assert {'estimate', 'fit', 'check', 'gpus'} <= {command[0] for command in commands}
    for command in commands:
        result = run(*command)
        assert result.exit_code == 0, f'{command}\n{result.output}'
