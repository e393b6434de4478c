"""Time, --batch, --fastest and compare, on a small real model."""

import pytest
from PIL import Image

import mmfit
from tests.support.commands import JOB, SMALL, document, names, run

IMAGENET = 1_281_167
SLOW = """
import time
from mmpretrain.registry import TRANSFORMS
@TRANSFORMS.register_module(force=True)
class Dawdle:
    def __call__(self, results):
        time.sleep(0.02)
        return results
"""


@pytest.fixture(autouse=True)
def on_imagenet(job_folder, tmp_path):
    known = JOB.replace("'absent'", "'imagenet'").replace('num_classes=10', 'num_classes=1000')
    (tmp_path / 'job.py').write_text(known)


def test_time_needs_a_named_card_and_covers_the_run():
    assert document('estimate', 'job.py', *SMALL)['time'] is None
    answer = document('estimate', 'job.py', '--gpu', 't4', '--batch', '64')
    time = answer['time']
    assert (answer['train']['input_shape'][0], time['bound']) == (64, 'gpu')
    assert time['total_hours'] == pytest.approx(
        IMAGENET / 64 * time['iteration_s'] / 3600, rel=0.02
    )
    assert 'in all (likely' in run('estimate', 'job.py', '--gpu', 't4').stdout


def test_a_slow_loader_sets_the_pace(tmp_path):
    (tmp_path / 'photos' / 'cat').mkdir(parents=True)
    for number in range(3):
        Image.new('RGB', (32, 32)).save(tmp_path / 'photos' / 'cat' / f'{number}.png')
    (tmp_path / 'dawdling.py').write_text(SLOW)
    text = JOB.replace(
        "type='ImageNet', data_root='absent'", "type='CustomDataset', data_root='photos'"
    )
    text = text.replace("dict(type='Resize'", "dict(type='Dawdle'), dict(type='Resize'")
    (tmp_path / 'slow.py').write_text(
        text.replace('batch_size=128', 'batch_size=128, num_workers=2')
    )
    time = document('estimate', 'slow.py', '--gpu', 'a100-80gb', '--import', 'dawdling')['time']
    assert time['bound'] == 'loader' and time['iteration_s'] == time['loader_s'] >= 0.02 * 128 / 2


def test_fastest_takes_an_earlier_fits_levers_off(tmp_path):
    small = document(
        'fit', 'job.py', '--memory', '3GiB', '--gpus', '2', '--without', 'amp', '-o', 'small.py'
    )
    assert 'batch' in [change['lever'] for change in small['changes']]
    hint = document('fit', 'job.py', '--gpu', 'v100-32gb')
    assert hint['output'] is None and '--fastest would save' in hint['notes'][-1]
    large = document('fit', 'small.py', '--gpu', 'v100-32gb', '--fastest', '--with', 'amp')
    assert large['after']['train']['input_shape'][0] == 2 * 128
    assert 'job.py' in large['text'] and 'starts again from job.py' in str(large['notes'])
    assert run('check', large['output']).exit_code == 0


@pytest.mark.parametrize('edit', ['randomness = dict(seed=7)', "work_dir = 'mine'"])
def test_fastest_keeps_what_the_user_added_to_a_fitted_config(tmp_path, edit):
    child = tmp_path / document('fit', 'job.py', *SMALL, '--without', 'amp')['output']
    child.write_text(child.read_text() + edit)
    again = document('fit', child.name, '--gpu', 'v100-32gb', '--fastest', '--dry-run')
    assert 'levers of job_fit.py stay on' in again['notes'][0] and 'job_fit.py' in again['text']
    assert [change['lever'] for change in again['changes']] == ['batch', 'accumulate']


def test_fastest_goes_back_to_a_packages_config_unless_its_child_was_edited(tmp_path):
    stock = 'mmpretrain::resnet/resnet18_8xb16_cifar10.py'
    document('fit', stock, *SMALL, '--gpus', '8', '--batch', '8', '--with', 'amp', '-o', 'small.py')
    again = ('fit', 'small.py', '--gpu', 'v100-32gb', '--gpus', '8', '--fastest', '--dry-run')
    answer = document(*again, '--with', 'amp', '--html', 'page.html')
    assert f'starts again from {stock}' in str(answer['notes'])
    page = (tmp_path / 'page.html').read_text()
    assert '- train_dataloader.batch_size = 8' in page and '_scope_' not in page
    child = tmp_path / 'small.py'
    child.write_text(child.read_text() + 'randomness = dict(seed=7)')
    assert 'stay on' in str(document(*again)['notes'])


def test_fastest_notices_another_absolute_work_dir(tmp_path):
    job = tmp_path / 'job.py'
    job.write_text(job.read_text() + "work_dir = '/data/run'\n")
    child = tmp_path / document('fit', 'job.py', *SMALL, '--without', 'amp')['output']
    again = ('fit', child.name, '--gpu', 'v100-32gb', '--fastest', '--dry-run')
    assert 'starts again from job.py' in str(document(*again)['notes'])
    child.write_text(child.read_text().replace("'/data/run_fit'", "'/scratch/mine'"))
    assert 'stay on' in str(document(*again)['notes'])


def test_a_childs_command_finds_a_card_file_from_its_own_folder(tmp_path):
    (tmp_path / 'card.yaml').write_text('memory: 2GiB\ncapability: 7.5')
    (tmp_path / 'fitted').mkdir()
    answer = document('fit', 'job.py', '--gpu', 'card.yaml', '-o', 'fitted/child.py')
    assert '--gpu ../card.yaml' in answer['text'] and run('check', 'fitted').exit_code == 0


def test_compare_has_a_row_for_each_config_and_card_and_goes_past_a_bad_one(tmp_path):
    cards = ('--gpu', 'gtx1650', '--gpu', 't4', '--price', 't4=0.5', '--gpus', '2')
    rows = document('compare', 'job.py', 'absent.py', *cards, '--html', 'page.html', status=2)
    assert [(row['config'], row['gpu'], row['fits']) for row in rows] == [
        ('job.py', 'gtx1650', True),
        ('job.py', 't4', True),
        ('absent.py', 'gtx1650', False),
        ('absent.py', 't4', False),
    ]
    small, large, bad, _ = rows
    assert small['largest_batch'] < large['largest_batch'] and 'absent.py' in bad['error']
    assert small['cost'] is None
    assert large['cost'] == pytest.approx(2 * 0.5 * large['time']['total_hours'], rel=0.02)
    assert 'Cost of the run' in (tmp_path / 'page.html').read_text()
    assert names(tmp_path) == ['job.py', 'page.html']
    assert str(large['largest_batch']) in run('compare', 'job.py', *cards).stdout
    rows = mmfit.compare('job.py', gpu='t4', gpus=2)
    assert rows[0].largest_batch == large['largest_batch'] and 'Max batch' in rows._repr_html_()


@pytest.mark.parametrize(
    ('words', 'cause'),
    [
        ((), 'No card'),
        (('--gpu', 't4', '--price', 't4=$1'), '--price cannot be'),
        (('--gpu', 't4', '--price', 'l4=1'), 'no --gpu does'),
    ],
)
def test_compare_refuses_bad_options(words, cause):
    assert cause in document('compare', 'job.py', *words, status=2)['error']
