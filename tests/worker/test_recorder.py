"""Each way in which code can read something, in a Python that holds only the recorder."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from mmfit.core.inputs import Inputs, variable_state
from tests.support.stacks import ROOT

pytestmark = pytest.mark.usefixtures('in_tmp_path')

RECORD = """\
import json, sys
from mmfit.worker.recorder import Recorder
sys.path[:1] = [sys.argv[1], sys.argv[1] + '/site-packages']
recorder = Recorder([], [])
recorder.start()
from mmfit.worker.missing.imports import watch
watch()
import model
print(json.dumps(recorder.report()['inputs']))
"""
FILES = {
    'width.txt': '8',
    'my-packages/width.txt': '8',
    'lib/blocks.py': '',
    'site-packages/library.py': (
        'import os\n'
        "os.getenv('TERM'), os.getenv('LIBRARY_MODE'), dict(os.environ), os.environ.copy()\n"
        "os.listdir('.')\n"
        "if not os.path.exists('fonts'): os.mkdir('fonts'); open('fonts/list', 'w').close()\n"
        "open('fonts/list').close()\n"
        'setting = lambda name: os.environ.get(name)\n'
    ),
}
OPTIONAL = 'try:\n import fast_path\nexcept ImportError:\n pass'


def write(name, text='changed = 1'):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def record(code):
    for name, text in {**FILES, 'model.py': f'import os, sys, pathlib\n{code}'}.items():
        write(name, text)
    done = subprocess.run(
        [sys.executable, '-B', '-c', RECORD, os.getcwd()],
        env={**os.environ, 'PYTHONPATH': str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    inputs = Inputs(**json.loads(done.stdout))
    inputs.variables = {name: variable_state(name, os.environ) for name in inputs.variables}
    assert not inputs.changed(os.environ)
    return inputs


@pytest.mark.parametrize(
    ('code', 'file'),
    [
        ("open('width.txt').read()", 'width.txt'),
        ("pathlib.Path('width.txt').read_text()", 'width.txt'),
        ("at = os.path.abspath('width.txt'); open(at).read(); open(at, 'a').close()", 'width.txt'),
        ("open('my-packages/width.txt').read()", 'my-packages/width.txt'),
        ("os.path.exists('local.yaml')", 'local.yaml'),
        ("pathlib.Path('local.yaml').is_file()", 'local.yaml'),
        ("import glob; glob.glob('lib/*.py')", 'lib/more.py'),
        ("sys.path.append('lib'); import blocks", 'lib/blocks.py'),
        ("sys.path.append('lib'); import blocks", 'blocks.py'),
        ('import unused', 'unused/__init__.py'),
        (OPTIONAL.replace('fast_path', 'xformers'), 'xformers/__init__.py'),
        (OPTIONAL, 'fast_path.py'),
        (OPTIONAL, 'fast_path/__init__.py'),
    ],
)
def test_a_file_that_was_read_or_looked_for_counts(code, file):
    inputs = record(code)
    write(file)
    assert inputs.changed(os.environ)


@pytest.mark.parametrize(
    ('code', 'variable'),
    [
        ("os.getenv('WIDTH')", 'WIDTH'),
        ("'WIDTH' in os.environ", 'WIDTH'),
        ("dict(os.environ).get('WIDTH')", 'WIDTH'),
        ("os.getenv('TERM')", 'TERM'),
        ("import library; library.setting('TERM')", 'TERM'),
        ('import library', 'LIBRARY_MODE'),
    ],
)
def test_a_variable_that_was_read_counts(code, variable):
    assert record(code).changed({**os.environ, variable: 'another'})


def test_a_relative_path_is_checked_in_the_next_folder(monkeypatch):
    inputs = record("open(os.path.abspath('width.txt')).read()")
    write('elsewhere/width.txt')
    monkeypatch.chdir('elsewhere')
    assert inputs.changed(os.environ)


def test_what_libraries_only_glance_at_and_scratch_files_do_not_count(monkeypatch):
    monkeypatch.setenv('JOB_ID', '1')
    inputs = record(
        'import library, tempfile\n'
        'with tempfile.TemporaryDirectory() as folder:\n'
        " os.system(f'echo > {folder}/made'); open(f'{folder}/made').close()"
    )
    write('new_config.py')
    assert not inputs.changed({**os.environ, 'TERM': 'another', 'JOB_ID': '2', 'NEW': ''})
    assert os.path.abspath('site-packages/library.py') in inputs.installed


@pytest.mark.parametrize('mode', ['a', 'w'])
def test_a_log_that_is_only_written_does_not_count(mode):
    inputs = record(f"import logging; logging.basicConfig(filename='my.log', filemode={mode!r})")
    write('my.log')
    assert not inputs.changed(os.environ)


@pytest.mark.skipif(not os.access('/dev/shm', os.W_OK), reason='needs a folder in shared memory')
def test_a_file_in_shared_memory_counts():
    with tempfile.NamedTemporaryFile(dir='/dev/shm') as file:
        inputs = record(f'open({file.name!r}).read()')
    assert inputs.changed(os.environ)
