import pytest

from mmfit.config.writer.work_dir import own_work_dir
from tests.config.config_samples import engine, write


@pytest.fixture
def load(workers, tmp_path):
    write(tmp_path / 'parts.py', engine().tree)

    def run(body, *options):
        return workers.load(write(tmp_path / 'net.py', f'_base_ = "parts.py"\n{body}'), options)

    return run


@pytest.mark.parametrize(
    'body, child, folder',
    [
        ('work_dir = "/disk/run1/"', 'net_fit.py', '/disk/run1_fit'),
        ('work_dir = "runs/a"', 't4.py', 'runs/a_t4'),
        ('work_dir = "./runs/{{fileBasenameNoExtension}}"', 'small.py', './runs/small'),
        ('work_dir = "{{fileDirname}}/out"', 'net_fit.py', './work_dirs/net_fit'),
        ('work_dir = "."', 'net_fit.py', './work_dirs/net_fit'),
        ('', 'elsewhere/net.py', './work_dirs/net_fit'),
    ],
)
def test_the_child_gets_a_folder_of_its_own(load, tmp_path, body, child, folder):
    change = own_work_dir(load(body), tmp_path / child)
    assert [edit.value for edit in change.edits] == [folder] and folder in change.why


def test_a_folder_that_is_no_danger_stays(load, tmp_path):
    child = tmp_path / 'net_fit.py'
    assert own_work_dir(load(''), child) is None
    assert own_work_dir(load('work_dir = "a"', 'work_dir=b'), child) is None
    stamped = load('import time\nday = time.strftime("%F")\nwork_dir = f"runs/{day}"\ndel time')
    change = own_work_dir(stamped, child)
    assert change.edits == () and '--work-dir' in change.why


@pytest.mark.parametrize('resume', [False, True])
def test_a_run_that_resumed_is_told_that_it_starts_anew(load, tmp_path, resume):
    change = own_work_dir(load(f'work_dir = "a"\nresume = {resume}'), tmp_path / 'net_fit.py')
    assert ('starts anew' in change.why) == resume
