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


def test_the_command_at_the_top_of_a_child_makes_it_again(tmp_path):
    short = run('fit', 'job.py', *SMALL, '-o', 'my child.py').stdout
    assert len(short.splitlines()) <= 24 and 'Assumed' not in short
    child = tmp_path / 'my child.py'
    text = child.read_text()
    child.write_text(text + 'randomness = dict(seed=1)\n')
    assert run('check', child.name).exit_code == 0
    again = run(*shlex.split(text.splitlines()[2].lstrip('#'))[1:], '-v')
    assert 'Assumed' in again.stdout and 'Not used' in again.stdout
    assert child.read_text() == text and names(tmp_path) == ['job.py', 'my child.py']


def test_when_nothing_fits_it_exits_1_and_its_next_command_names_a_card_that_does(tmp_path):
    result = run('fit', 'job.py', '--memory', '100MiB', '--keep-recipe')
    assert (result.exit_code, names(tmp_path)) == (1, ['job.py'])
    assert result.stdout.startswith('Nothing fits')
    assert document(*shlex.split(result.stdout.splitlines()[-1])[1:])['fits']


def test_a_tight_plan_is_written_only_when_that_is_allowed(tmp_path):
    fixed = ('--batch', '128', '--without', 'amp,checkpoint', '--base-batch', '256')
    least = document('estimate', 'job.py', *SMALL)['train']['least_mib']
    tight = ('fit', 'job.py', '--memory', f'{least + 10}MiB', *fixed)
    refused = run(*tight)
    assert refused.exit_code == 1 and not (tmp_path / 'job_fit.py').exists()
    assert refused.stdout.startswith('Tight on') and 'mmfit measure' in refused.stdout
    assert '--allow-tight' in refused.stdout.splitlines()[-1]
    written = document(*tight, '--allow-tight')
    assert (written['verdict'], written['fits']) == ('tight', False)
    assert not any(change['changes_results'] for change in written['changes'])
    assert '--allow-tight' in (tmp_path / 'job_fit.py').read_text()
    assert [run('check', 'job_fit.py', *flag).exit_code for flag in ((), ['--allow-tight'])] == [
        1,
        0,
    ]


def test_what_could_not_be_followed_withholds_no_child_but_is_said_first(tmp_path):
    (tmp_path / 'own.py').write_text("_base_ = 'job.py'\ncustom_hooks = [dict(type='OwnHook')]")
    result = run('fit', 'own.py', *SMALL)
    assert result.exit_code == 0 and (tmp_path / 'own_fit.py').exists()
    headline, doubt, *_ = result.stdout.splitlines()
    assert headline.startswith('Tight on') and 'OwnHook' in doubt
