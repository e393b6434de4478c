"""Whose model code a worker runs, and noticing when it changes."""

import json
import subprocess
import sys
import sysconfig
import venv

import pytest

from mmfit.core.errors import NoWorkerError
from mmfit.core.job import LoadedConfig
from mmfit.stacks import Workers, cache_dir, pins
from mmfit.stacks.install import stack_folder
from mmfit.stacks.layout import MMFIT_FOLDER

pytestmark = pytest.mark.worker

SHOW_FILES = """\
import importlib, json, sys
print(json.dumps({name: importlib.import_module(name).__file__ for name in sys.argv[1:]}))
"""


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def imported_files(worker, tmp_path, *names):
    script = tmp_path / 'scripts' / 'show.py'
    write_files(tmp_path, {'scripts/show.py': SHOW_FILES})
    command = [*worker.layout.command(), str(script), *names]
    done = subprocess.run(command, env=worker.layout.environ(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def fork(tmp_path):
    root = tmp_path / 'projects' / 'my fork'
    write_files(
        root,
        {
            'mmdet/__init__.py': "assert False, 'MMCV==1.7.0 is used but incompatible'",
            'mmdet/version.py': "__version__ = '2.11.0'",
            'mmdet/models/__init__.py': '',
            'projects/heads/__init__.py': 'import os, blocks',
            'projects/configs/job.py': '',
            'blocks.py': '',
            'unrelated.py': '',
        },
    )
    return root


def job(path=None, generation='mmcv1', imports=None):
    tree = {'custom_imports': {'imports': imports}} if imports else {}
    return LoadedConfig(tree, 'mmdet', generation, path)


def test_a_fork_around_the_config_is_used_and_left_clean(fork, tmp_path, monkeypatch):
    monkeypatch.delenv('PYTHONDONTWRITEBYTECODE', raising=False)
    config = job(fork / 'projects/configs/job.py', imports=['projects.heads'])
    worker = Workers().for_config(config)
    files = imported_files(worker, tmp_path, 'mmdet', 'projects.heads', 'blocks')
    assert files['mmdet'] == str(fork / 'mmdet/__init__.py')
    assert files['projects.heads'] == str(fork / 'projects/heads/__init__.py')
    assert worker.model_code == f'mmdet 2.11.0 from {fork / "mmdet"}'
    assert worker.training_torch == (1, 13)
    assert not list(fork.glob('*/**/__pycache__'))


def test_a_fork_in_the_current_folder_serves_only_its_generation(fork, monkeypatch):
    monkeypatch.chdir(fork)
    workers = Workers()
    assert str(fork) in workers.for_config(job()).model_code
    assert 'mmdet 3.' in workers.for_config(job(generation='mmengine')).model_code


def test_a_fork_that_reads_its_version_from_its_own_distribution(tmp_path, monkeypatch):
    site = tmp_path / 'site-packages'
    version = "from importlib.metadata import version\n__version__ = version('kept-up-det')\n"
    metadata = 'Metadata-Version: 2.1\nName: kept-up-det\nVersion: 3.5.1\n'
    files = {'__init__.py': 'from . import version', 'version.py': version, 'registry.py': ''}
    checkout = tmp_path / 'mmdet'
    write_files(checkout, {**files, 'models/__init__.py': ''})
    write_files(site, {'kept_up_det-3.5.1.dist-info/METADATA': metadata})
    monkeypatch.syspath_prepend(site)  # for mmfit alone: the worker's Python does not have it
    monkeypatch.chdir(tmp_path)
    worker = Workers().for_config(job(generation='mmengine'))
    assert worker.model_code == f'mmdet 3.5.1 from {checkout}'
    assert imported_files(worker, tmp_path, 'mmdet') == {'mmdet': str(checkout / '__init__.py')}


def test_a_folder_that_only_shares_the_name_is_not_taken(fork):
    config = job(fork / 'projects/configs/job.py', imports=['projects.absent'])
    assert 'projects' not in [place.name for place in Workers().for_config(config).layout.modules]


def test_the_packages_of_a_generation_share_a_process():
    workers = Workers()
    detector, segmentor = (
        workers.for_config(LoadedConfig({}, package, 'mmcv1')) for package in ('mmdet', 'mmseg')
    )
    assert detector.layout == segmentor.layout


@pytest.mark.parametrize(
    ('imports', 'other', 'shared'),
    [
        (['mmcls.models', 'mmfit.hooks'], [], True),
        (['mmfit.hooks.val_cap'], [], True),
        (['mmdet.models.my_head'], [], False),
        (['projects.heads'], ['projects.configs'], False),
        (['blocks', 'unrelated'], ['unrelated', 'blocks'], False),
        (['blocks'], ['blocks'], True),
    ],
)
def test_only_equal_imports_share_a_process(fork, monkeypatch, imports, other, shared):
    monkeypatch.chdir(fork)
    workers = Workers()
    first, second = (workers.for_config(job(imports=each)).layout for each in (imports, other))
    assert (first == second) == shared


@pytest.mark.parametrize('install', [False, True])
def test_a_damaged_stack_that_is_not_needed_stops_nothing(fork, tmp_path, monkeypatch, install):
    monkeypatch.chdir(fork)
    monkeypatch.setattr(pins, 'BUILD_TOOLS', ('mmtiny',))
    monkeypatch.setenv('MMFIT_CACHE', str(tmp_path / 'cache'))
    monkeypatch.setenv('PIP_NO_INDEX', '1')
    monkeypatch.setattr('mmfit.stacks.model_code._needs_stack', lambda *_: False)
    stack_folder('mmcv1').mkdir(parents=True)
    notices = []
    workers = Workers(install=install, notify=notices.append)
    assert [workers.for_config(job()).layout.stacks for _ in range(2)] == [(), ()]
    assert sum('Installing' in notice for notice in notices) == install


def test_damaged_bytecode_is_compiled_again(fork, tmp_path, monkeypatch):
    monkeypatch.delenv('PYTHONDONTWRITEBYTECODE', raising=False)
    monkeypatch.chdir(fork)
    worker = Workers().for_config(job(imports=['blocks']))
    monkeypatch.setenv('MMFIT_CACHE', str(tmp_path / 'cache'))
    files = imported_files(worker, tmp_path, 'blocks')
    (bytecode,) = (tmp_path / 'cache').rglob('blocks.*.pyc')
    bytecode.write_bytes(bytecode.read_bytes()[:20])
    assert imported_files(worker, tmp_path, 'blocks') == files


@pytest.mark.parametrize(
    ('file', 'matters'),
    [
        ('mmdet/models/__init__.py', True),
        ('mmdet/models/new.py', True),
        ('projects/heads/__init__.py', True),
        ('blocks.py', True),
        ('unrelated.py', False),
        ('projects/configs/job_fitted.py', False),
    ],
)
def test_the_fingerprint_follows_the_model_code(fork, monkeypatch, tmp_path, file, matters):
    monkeypatch.setattr('mmfit.stacks.fingerprint.MMFIT_FOLDER', tmp_path / 'unchanging')
    monkeypatch.chdir(fork)
    before = Workers().for_config(job(), ['projects.heads']).fingerprint
    write_files(fork, {file: 'width = 512'})
    after = Workers().for_config(job(), ['projects.heads']).fingerprint
    assert (before != after) == matters


@pytest.fixture
def old_environment(tmp_path):
    """The outline of a torch 1.13 training environment. mmfit reads it and imports none of it."""
    folder = tmp_path / 'old'
    venv.create(folder, symlinks=True)
    packages = folder / sysconfig.get_path('purelib', 'posix_prefix', {'base': '.'})
    write_files(
        packages,
        {
            'torch/__init__.py': "raise SystemExit('the old torch was imported')",
            'torch/version.py': "__version__ = '1.12.1+cu113'",
            'mmcv/__init__.py': '',
            'mmcv/runner/__init__.py': '',
            'mmdet/__init__.py': 'import only_here',
            'mmdet/models/__init__.py': '',
            'only_here.py': '',
        },
    )
    return folder / 'bin' / 'python', packages


def run_front(python, code, **environ):
    prelude = (
        f'import sys; sys.path.append({str(MMFIT_FOLDER.parent)!r})\n'
        'from mmfit.core.job import LoadedConfig; from mmfit.stacks import Workers\n'
        "job = LoadedConfig({}, 'mmdet', 'mmcv1')\n"
    )
    environ = {'MMFIT_CACHE': str(cache_dir()), **environ}
    return subprocess.run(
        [python, '-c', prelude + code], env=environ, capture_output=True, text=True
    )


def test_an_old_environment_lends_its_model_code_but_not_its_torch(old_environment, tmp_path):
    python, packages = old_environment
    script = tmp_path / 'look.py'
    script.write_text(
        'import importlib.util, mmcv, mmdet, only_here\n'
        "print(mmcv.__file__, only_here.__file__, importlib.util.find_spec('torch').origin)"
    )
    code = (
        'import subprocess\nworker = Workers().for_config(job)\n'
        'assert worker.training_torch == (1, 12)\n'
        f'subprocess.run([*worker.layout.command(), {str(script)!r}], check=True)'
    )
    Workers().for_config(job())  # the old environment could not install the stack
    done = run_front(python, code, MMFIT_PYTHON=sys.executable)
    assert done.returncode == 0, done.stderr
    mmcv, only_here, torch = done.stdout.split()
    assert (mmcv, only_here) == (str(packages / 'mmcv/__init__.py'), str(packages / 'only_here.py'))
    assert not torch.startswith(str(packages))
    assert not list(packages.glob('**/__pycache__'))


@pytest.mark.parametrize('confirm', ['None', 'lambda offer: print(offer)'])
def test_without_a_suitable_python_the_command_is_named(old_environment, tmp_path, confirm):
    code = f'Workers(confirm={confirm}).for_config(job)'
    done = run_front(old_environment[0], code, MMFIT_CACHE=str(tmp_path / 'cache'))
    assert 'NoWorkerError: This Python has torch 1.12' in done.stderr
    assert done.stderr.rstrip().endswith('to download) with: mmfit setup')
    assert ('It downloads about' in done.stdout) == (confirm != 'None')
    assert not (tmp_path / 'cache').exists()


def test_a_chosen_python_is_never_silently_replaced(old_environment, tmp_path):
    with pytest.raises(NoWorkerError, match='has torch 1.12, and tracing needs torch 2.1'):
        Workers(old_environment[0].parent.parent).for_config(job())
    with pytest.raises(NoWorkerError, match='no such program'):
        Workers(tmp_path / 'nothing').for_config(job())
    with pytest.raises(NoWorkerError, match='did not answer as one'):
        Workers('true').for_config(job())
