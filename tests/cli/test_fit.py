import shlex
from pathlib import Path

import pytest

from tests.support.commands import JOB, SMALL, document, names, run

pytestmark = pytest.mark.usefixtures('job_folder')


def test_fit_writes_once_and_only_when_asked(tmp_path):
    dry = document('fit', 'job.py', *SMALL, '--dry-run')
    assert (dry['output'], names(tmp_path)) == (None, ['job.py'])

    answer = document('fit', 'job.py', *SMALL, '--hook', '-o', 'child.py')
    assert (answer['before']['fits'], answer['after']['fits']) == (False, True)
    assert Path(answer['output']).read_text() == answer['text']
    assert 'MMFitHook' in answer['text']
    assert {'lever', 'keys', 'why', 'changes_results'} <= set(answer['changes'][0])

    (tmp_path / 'child.py').write_text('mine')
    assert '--force' in document('fit', 'job.py', *SMALL, '-o', 'child.py', status=2)['error']
    assert (tmp_path / 'child.py').read_text() == 'mine'
    document('fit', 'job.py', *SMALL, '-o', 'child.py', '--force')
    assert '_base_' in (tmp_path / 'child.py').read_text()
    assert (tmp_path / 'job.py').read_text() == JOB


def test_when_nothing_fits_it_exits_1_and_its_next_command_names_a_card_that_does(tmp_path):
    result = run('fit', 'job.py', '--memory', '300MiB', '--keep-recipe')
    assert (result.exit_code, names(tmp_path)) == (1, ['job.py'])
    assert result.stdout.startswith('Nothing fits')
    assert document(*shlex.split(result.stdout.splitlines()[-1])[1:])['fits']
