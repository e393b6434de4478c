import re
import shlex
import shutil
import sys

import pytest
from PIL import Image
from ruamel.yaml import YAML

from mmfit.core.job import Card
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


def test_a_stale_child_fails_with_a_command_that_mends_it(tmp_path, monkeypatch):
    base = tmp_path / 'my configs' / 'net.py'
    base.parent.mkdir()
    base.write_text(f'{JOB}work_dir = "runs/a"\n')
    monkeypatch.chdir(base.parent)
    options = ('--without', 'amp,checkpoint', '--cfg-options', 'steps=[6, 9]')
    first = document('fit', 'net.py', *SMALL, '-o', 'small.py', *options)
    assert "work_dir = 'runs/a_small'" in first['text'] and 'runs/a_small' in first['notes'][-1]
    monkeypatch.chdir(tmp_path)
    assert document('check', 'my configs')[0]['stale'] is None

    for batch, levers in ((256, ['batch', 'accumulate']), (32, [])):
        base.write_text(JOB.replace('batch_size=128', f'batch_size={batch}'))
        (row,) = document('check', 'my configs', status=1)
        assert row['fits'] and 'train_dataloader.batch_size' in row['stale']['changed']
        line = run('check', 'my configs').stdout
        assert line.startswith('FAIL') and line.rstrip().endswith(row['stale']['refit'])
        refit = document(*shlex.split(row['stale']['refit'])[1:])
        assert [change['lever'] for change in refit['changes']] == levers
        assert 'steps = [6, 9]' in refit['text'] and '--without amp' in refit['text']
        assert run('check', 'my configs').exit_code == 0


def test_check_without_the_dataset_uses_what_fit_read(tmp_path):
    (tmp_path / 'photos' / 'cat').mkdir(parents=True)
    Image.new('RGB', (640, 480)).save(tmp_path / 'photos' / 'cat' / 'a.png')
    job = JOB.replace("'ImageNet', data_root='absent'", "'CustomDataset', data_root='photos'")
    (tmp_path / 'job.py').write_text(job.replace("dict(type='Resize', scale=224), ", ''))
    arguments = ('fit', 'job.py', '--gpu', 't4', '--batch', '4', '--objects', '9', '--force')
    fitted = document(*arguments)
    shutil.rmtree(tmp_path / 'photos')
    (tmp_path / 'mine.py').write_text("_base_ = 'job_fit.py'")
    for row in document('check', 'job_fit.py', 'mine.py'):
        assert row['train']['input_shape'] == fitted['after']['train']['input_shape']
        assert row['train']['required_mib'] == fitted['after']['train']['required_mib']
        assert row['host'] == fitted['after']['host']
    assert document(*arguments)['text'] == fitted['text']
    grandchild = document('fit', 'mine.py', '--gpu', 't4', '--batch', '2')['text']
    assert '"objects": 9' in grandchild and '[[640, 480]]' in grandchild


def test_a_child_with_other_data_is_not_held_to_its_bases_image_size(tmp_path):
    (tmp_path / 'photos' / 'cat').mkdir(parents=True)
    Image.new('RGB', (640, 480)).save(tmp_path / 'photos' / 'cat' / 'a.png')
    job = JOB.replace("'ImageNet'", "'CustomDataset'")
    (tmp_path / 'job.py').write_text(job.replace("dict(type='Resize', scale=224), ", ''))
    document('fit', 'job.py', '--gpu', 't4', '--batch', '4', '--image-size', '64x48')
    for root in ('absent', 'photos'):
        body = f'train_dataloader = dict(dataset=dict(data_root={root!r}))'
        (tmp_path / f'{root}.py').write_text(f"_base_ = 'job_fit.py'\n{body}")
    rows = document('check', 'absent.py', 'photos.py')
    assert [row['train']['input_shape'][2:] for row in rows] == [[48, 64], [480, 640]]


def test_a_users_child_takes_its_bases_target_only_for_want_of_a_card(tmp_path, monkeypatch):
    def target(*options):
        (row,) = document('check', 'mine.py', *options)
        return row['target']['memory_mib'], row['gpus']

    document('fit', 'job.py', '--memory', '8GiB', '--gpus', '2', '--batch', '4')
    (tmp_path / 'mine.py').write_text("_base_ = 'job_fit.py'")
    assert target() == (8192, 2)
    assert target('--memory', '4GiB') == (4096, 1)
    monkeypatch.setattr(sys.modules['mmfit.cli.check'], 'local_card', lambda: Card('Mine', 3000))
    assert target() == (3000, 1)


def test_check_fails_a_tight_config_unless_that_is_allowed():
    train = document('estimate', 'job.py', *SMALL)['train']
    tight, short = (('--memory', f'{train["least_mib"] - less}MiB') for less in (0, 1))
    (answer,) = document('check', 'job.py', *tight, status=1)
    assert (answer['verdict'], answer['fits']) == ('tight', False)
    allowed = run('check', 'job.py', *tight, '--allow-tight')
    assert allowed.exit_code == 0 and answer['depends_on'][0] in allowed.stdout
    assert run('check', 'job.py', *short, '--allow-tight').exit_code == 1


def test_check_says_what_could_not_be_followed_and_each_warning(tmp_path):
    hooks = "custom_hooks = [dict(type='UnheardOfHook')]\nfp16 = dict(loss_scale=512)"
    (tmp_path / 'hooked.py').write_text(f"_base_ = 'job.py'\n{hooks}")
    (answer,) = document('check', 'hooked.py', '--gpu', 't4', status=1)
    assert answer['verdict'] == 'tight' and 'UnheardOfHook' in answer['depends_on'][0]
    (line,) = run('check', 'hooked.py', '--gpu', 't4').stdout.splitlines()
    assert len(answer['warnings']) > 1 and all(each in line for each in answer['warnings'])
