"""A dataset cannot change its own files."""

import os
import shutil
from pathlib import Path

import pytest

from mmfit.runtime.batches.real.read_only import read_only

# The real stack's Python is one whose pathlib keeps its own references to `os`.
pytestmark = pytest.mark.in_stack('mmengine', 'real-mmengine')

CHANGES = {
    'write_text': lambda: Path('a.txt').write_text('new'),
    'touch': lambda: (Path('a.txt').touch(), Path('b.txt').touch()),
    'unlink': lambda: Path('a.txt').unlink(),
    'rename': lambda: Path('a.txt').rename('b.txt'),
    'replace': lambda: Path('a.txt').replace('b.txt'),
    'mkdir': lambda: Path('one/two').mkdir(parents=True),
    'Path.rmdir': lambda: Path('empty').rmdir(),
    'Path.chmod': lambda: Path('a.txt').chmod(0o400),
    'symlink_to': lambda: Path('b.txt').symlink_to('a.txt'),
    'write through a link': lambda: (os.symlink('a.txt', 'b'), Path('b').write_text('new')),
    'link': lambda: os.link('a.txt', 'b.txt'),
    'rmdir': lambda: os.rmdir('empty'),
    'truncate': lambda: os.truncate('a.txt', 0),
    'chmod': lambda: os.chmod(path='a.txt', mode=0o400),
    'copy2': lambda: shutil.copy2('a.txt', 'b.txt'),
}


def states(folder):
    found = {path: path.lstat() for path in (folder, *folder.rglob('*'))}
    return {path: (it.st_mode, it.st_size, it.st_mtime_ns) for path, it in found.items()}


@pytest.fixture
def data(tmp_path, monkeypatch):
    (tmp_path / 'data/empty').mkdir(parents=True)
    (tmp_path / 'data/a.txt').write_text('older')
    monkeypatch.chdir(tmp_path / 'data')
    return tmp_path / 'data'


def test_no_change_reaches_the_folder(data, tmp_path):
    before = states(data)
    for number, (name, change) in enumerate(CHANGES.items()):
        with read_only([str(data)], str(tmp_path / str(number))):
            change()
        assert states(data) == before, name


def test_it_reads_what_it_wrote_and_other_folders_are_written(data, tmp_path):
    with read_only([str(data)], str(tmp_path / 'scratch')):
        Path('index').write_text('new')
        Path('link').symlink_to('a.txt')
        assert Path('index').exists()
        assert (Path('index').read_text(), Path('link').read_text()) == ('new', 'older')
        (tmp_path / 'log').write_text('kept')
    assert (tmp_path / 'log').read_text() == 'kept'
