import re

import pytest
from ruamel.yaml import YAML

from tests.support.commands import JOB, SMALL, document, run
from tests.support.stacks import ROOT

pytestmark = pytest.mark.usefixtures('job_folder')


def test_check_goes_on_past_a_bad_file_and_an_error_outranks_a_misfit(tmp_path):
    (tmp_path / 'small.py').write_text("_base_ = 'job.py'\ntrain_dataloader = dict(batch_size=32)")
    (tmp_path / 'broken.py').write_text('model = dict(')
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


def test_check_catches_a_change_to_the_base_of_a_fitted_config(tmp_path):
    document('fit', 'job.py', *SMALL, '--torch', '2.1')
    (answer,) = document('check', '.')
    assert answer['config'] == 'job_fit.py'
    assert (answer['target']['memory_mib'], answer['torch']) == (2048, '2.1')

    (tmp_path / 'job.py').write_text(JOB.replace('scale=224', 'scale=448'))
    assert run('check', 'job_fit.py').exit_code == 1
    assert run('check', 'job_fit.py', '--gpu', 't4').exit_code == 0


def test_check_passes_nothing_that_it_could_not_judge(tmp_path):
    (tmp_path / 'empty').mkdir()
    untargeted, empty = document('check', 'job.py', 'empty', status=2)
    assert '--gpu' in untargeted['error']
    assert 'holds no config' in empty['error']


def test_the_pre_commit_hooks_run(tmp_path):
    (tmp_path / 'configs').mkdir()
    document('fit', 'job.py', *SMALL, '-o', 'configs/child.py')
    for hook in YAML(typ='safe').load(ROOT / '.pre-commit-hooks.yaml'):
        assert re.search(hook['files'], 'configs/child.py')
        files = ['configs/child.py'] if hook.get('pass_filenames', True) else []
        result = run(*hook['entry'].split()[1:], *hook.get('args', []), *files)
        assert result.stdout.startswith('ok    configs/child.py: Fits')
