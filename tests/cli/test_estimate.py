import re
import shlex

import pytest

from tests.support.commands import SMALL, document, run

pytestmark = pytest.mark.usefixtures('job_folder')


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


def test_the_next_command_of_an_estimate_fits_the_same_job(tmp_path):
    overrides = ('--cfg-options', 'optim_wrapper.optimizer.lr=0.2', 'note=a b')
    report = run('estimate', 'job.py', '-v', *SMALL, *overrides).stdout
    assert report.startswith('Does not fit a card of 2.0 GiB: training needs')
    program, *arguments = shlex.split(report.splitlines()[-1])
    assert [program, *arguments] == ['mmfit', 'fit', 'job.py', *SMALL, *overrides]
    assert run(*arguments).stdout.startswith('Fitted to 1 x 2.0 GiB')
    assert 'lr=0.2' in (tmp_path / 'job_fit.py').read_text()


def test_the_batch_curve_is_what_estimate_says_at_each_batch(tmp_path):
    document('estimate', 'job.py', *SMALL, '--html', 'report.html')
    page = (tmp_path / 'report.html').read_text(encoding='utf-8')
    points = dict(re.findall(r'<title>batch (\d+): ([\d.]+) GiB', page))
    assert {'32', '64', '128', '256'} <= set(points)
    half = document('estimate', 'job.py', *SMALL, '--cfg-options', 'train_dataloader.batch_size=64')
    assert points['64'] == f'{half["train"]["required_mib"] / 1024:.1f}'

    document('fit', 'job.py', *SMALL, '--batch', '32', '--html', 'report.html')
    page = (tmp_path / 'report.html').read_text(encoding='utf-8')
    assert '+ train_dataloader.batch_size = 32' in page
