"""Fixtures for the whole suite: warm workers, stock configs and the real training stacks."""

import os
import subprocess
from pathlib import Path

import pytest

from mmfit.core.job import LoadedConfig
from mmfit.stacks import Workers
from mmfit.stacks.provider import Provider

ROOT = Path(__file__).resolve().parent.parent


def pytest_addoption(parser):
    parser.addoption(
        '--real-stacks', action='store_true', help='also run the tests that need compiled mmcv'
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption('--real-stacks'):
        return
    left_out = [item for item in items if item.get_closest_marker('real_stacks')]
    if left_out:
        items[:] = [item for item in items if not item.get_closest_marker('real_stacks')]
        config.hook.pytest_deselected(items=left_out)


@pytest.fixture(scope='session')
def workers():
    with Workers() as pool:
        yield pool


@pytest.fixture(scope='session')
def stock_config():
    """stock_config(package, generation, 'folder/name.py') is that file in the pinned stack."""
    provider = Provider(None, True, print, None)

    def find(package, generation, relative):
        stack = provider.stack(generation, provider.any_python())
        path = stack / package / '.mim' / 'configs' / relative
        assert path.exists(), f'{package} ships no {relative}'
        return path

    return find


@pytest.fixture(scope='session')
def run_in_stack(workers):
    """Run a script where it sees what a worker sees: mmfit and that generation's packages."""

    def run(package, generation, script_path, *args, **options):
        layout = workers.for_config(LoadedConfig({}, package, generation)).layout
        command = [*layout.command(), str(script_path), *map(str, args)]
        options = {'env': layout.environ(), 'capture_output': True, 'text': True, **options}
        return subprocess.run(command, **options)

    return run


@pytest.fixture(scope='session')
def real_python():
    """real_python(generation) is a Python with compiled mmcv, the packages and mmfit."""
    stacks = Path(os.environ.get('MMFIT_REAL_STACKS') or ROOT / '.stacks').absolute()

    def find(generation):
        python = stacks / generation / 'bin' / 'python'
        if not python.exists():
            pytest.fail(f'{python} is missing: run tools/test.sh --real-stacks', pytrace=False)
        return python

    return find
