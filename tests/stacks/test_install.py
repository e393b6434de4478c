"""Installing into the cache, with real pip and a folder of tiny wheels for an index."""

import base64
import configparser
import hashlib
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from mmfit.cli.setup import setup
from mmfit.core.errors import NoWorkerError
from mmfit.core.job import LoadedConfig
from mmfit.stacks import Workers, install, pins
from mmfit.stacks.provider import Provider


@pytest.fixture
def index(tmp_path, monkeypatch):
    folder = tmp_path / 'wheels'
    folder.mkdir()
    with zipfile.ZipFile(folder / 'mmtiny-1.0-py3-none-any.whl', 'w') as wheel:
        wheel.writestr('mmtiny/__init__.py', 'a = 1')
        info = 'mmtiny-1.0.dist-info'
        wheel.writestr(f'{info}/METADATA', 'Metadata-Version: 2.1\nName: mmtiny\nVersion: 1.0\n')
        wheel.writestr(f'{info}/WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n')
        digest = base64.urlsafe_b64encode(hashlib.sha256(b'a = 1').digest()).decode().rstrip('=')
        wheel.writestr(f'{info}/RECORD', f'mmtiny/__init__.py,sha256={digest},5\n{info}/RECORD,,')
    monkeypatch.setenv('MMFIT_CACHE', str(tmp_path / 'my cache'))
    monkeypatch.setenv('PIP_NO_INDEX', '1')
    monkeypatch.setenv('PIP_FIND_LINKS', str(folder))
    monkeypatch.setitem(pins.STACKS, 'mmcv1', ('mmtiny==1.0',))
    monkeypatch.setattr(pins, 'BUILD_TOOLS', ('mmtiny==1.0',))
    return folder


@pytest.mark.worker
def test_racing_runs_install_once(index):
    folder = install.stack_folder('mmcv1')
    abandoned = folder.with_name(f'{folder.name}.partial-1')
    abandoned.mkdir(parents=True)
    notices = []

    def run(_):
        stack = install.install_stack('mmcv1', sys.executable, notices.append)
        return (stack / 'mmtiny' / '__init__.py').is_file()

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(run, range(3)))
    assert sum(notice.startswith('Installing mmtiny 1.0') for notice in notices) == 1
    assert [path for path in folder.parent.iterdir() if path.is_dir()] == [folder]
    assert CliRunner().invoke(setup, ['mmcv1']).output == f'mmcv1: {folder}\n'


@pytest.mark.worker
def test_offline_it_names_the_command_and_leaves_nothing(index):
    next(index.iterdir()).unlink()
    with pytest.raises(NoWorkerError, match='Could not install.*\n.*run: mmfit setup mmcv1'):
        install.install_stack('mmcv1', sys.executable, print)
    assert not any(path.is_dir() for path in install.stack_folder('mmcv1').parent.iterdir())


@pytest.mark.worker
def test_a_damaged_stack_is_noticed_and_replaced(index, tmp_path):
    def stack(may_install=True):
        provider = Provider(None, may_install, notices.append, None)
        return provider.stack('mmcv1', provider.home)

    notices = []
    folder = stack()
    module, record = folder / 'mmtiny/__init__.py', folder / 'mmtiny-1.0.dist-info/RECORD'
    shutil.copytree(folder, tmp_path / 'sound')
    for damage in (
        lambda: record.write_text(''),
        lambda: shutil.rmtree(record.parent),
        module.unlink,
        lambda: module.write_text('a = 2'),
    ):
        shutil.copytree(tmp_path / 'sound', folder, dirs_exist_ok=True)
        module.touch()
        assert stack(may_install=False) == folder
        damage()
        with pytest.raises(NoWorkerError, match='damaged.*\n.*mmfit setup mmcv1'):
            stack(may_install=False)
    assert len(notices) == 1
    stack()
    assert 'is damaged' in notices[1]
    assert module.read_text() == 'a = 1'
    assert [path for path in folder.parent.iterdir() if path.is_dir()] == [folder]


@pytest.mark.slow
@pytest.mark.worker
def test_a_damaged_worker_environment_is_replaced(index, monkeypatch):
    monkeypatch.setattr(pins, 'WORKER_REQUIREMENTS', ('mmtiny',))
    install.worker_python().parent.mkdir(parents=True)
    install.worker_python().write_text('')
    python = install.build_worker_environment(print, works=lambda: False)
    assert subprocess.run([python, '-c', 'import mmtiny']).returncode == 0


def test_a_cache_that_cannot_be_written(index, tmp_path):
    (tmp_path / 'my cache').write_text('a file')
    with pytest.raises(NoWorkerError, match='Set MMFIT_CACHE'):
        install.install_stack('mmcv1', sys.executable, print)


def test_install_false_installs_nothing(index, tmp_path):
    with pytest.raises(NoWorkerError, match='mmfit setup mmcv1'):
        Workers(install=False).for_config(LoadedConfig({}, 'mmdet', 'mmcv1'))
    assert not (tmp_path / 'my cache').exists()


@pytest.mark.worker
def test_the_worker_environment_works_after_its_rename(index, monkeypatch):
    monkeypatch.setattr(pins, 'WORKER_REQUIREMENTS', ('mmtiny',))
    python = install.build_worker_environment(print)
    assert subprocess.run([python, '-c', 'import mmtiny']).returncode == 0


def test_the_package_leaves_a_training_environment_alone(pytestconfig):
    settings = configparser.ConfigParser()
    settings.read(pytestconfig.rootpath / 'setup.cfg')
    required = settings['options']['install_requires']
    assert not [
        name for name in ('torch', 'mmcv', 'mmengine', 'numpy', 'opencv') if name in required
    ]
    standalone = settings['options.extras_require']['standalone'].split()
    assert tuple(standalone) == pins.WORKER_REQUIREMENTS
