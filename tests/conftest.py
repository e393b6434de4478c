"""Fixtures and markers for the whole suite.

Layout. tests/<package>/test_<module>.py mirrors mmfit/, and file names may repeat across folders.
Helpers lie in the folder whose subject they describe (`tests.planner.small_configs`), or in
tests/support if they have none. Any test may import them by their full name, but nothing imports
a test module. Their asserts are explained as a test's are. Subfolders need no `__init__.py`.

Markers. `worker` is on every test that starts a worker or imports torch, so `-m 'not worker'` is
the quick suite. A test gets it by itself if it runs in a stack, or uses the fixtures `workers`,
`stock_config`, `run_in_stack`, `real_python` or one of the card's. `real_stacks` tests run only
with --real-stacks, and `slow` ones only with --slow. CI passes both. `exhaustive` ones are further
cases of those tests, too many for CI: run them with --exhaustive after a change to the estimate.
A module that imports torch at its top says `pytestmark = pytest.mark.worker`, and the quick suite
then leaves it unimported.

Stacks. `@pytest.mark.in_stack('mmengine', 'real-mmcv1')` runs a test once in each stack named:

    mmengine, mmcv1            what a worker sees: that generation's pinned packages, with a
                               stand-in for mmcv's compiled ops
    card-mmengine, card-mmcv1  the same packages on two simulated cards, where `.cuda()` works
    real-mmengine, real-mmcv1  the training environments with compiled mmcv (implies real_stacks)
    venv                       this Python, in another process

A new stack is one more line in support/stacks.py.

Each stack has one pytest process, started on first use, which runs the test with its fixtures and
sends the report back. The stack's name is part of the test's id, so `-k real-mmcv1` selects it.
The fixtures `stack` and `generation` say where a test is. Tests in a stack share the process, so
they should undo what they change (`monkeypatch.chdir`). A module or session fixture that fails in
its teardown is an error of the last test of that module or session, wherever that test ran.

A module that imports mmcv, mmdet or the like at its top says, with literal names,

    pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')

and is then imported only in those stacks; a mark on one of its tests narrows them. A module without
that line may mix marked and plain tests, and imports the frameworks inside the marked ones. So must
any conftest.py, which is imported both outside and inside.

The simulated card (support/card/). In its stacks, the fixture `card` starts a test with an empty
cache and fresh counters, and `card.resize(mib)` sets the size. From outside, `trainer.run(job)`
trains a config through its real runner, on one rank or two, and `run_on_card(code)` runs a script.
Without gcc or a CUDA build of torch these tests skip, or fail if MMFIT_NEEDS_CARD is set (CI).
"""

import subprocess
from contextlib import nullcontext

import pytest

from mmfit.core.job import LoadedConfig
from mmfit.stacks import Workers
from mmfit.stacks.provider import Provider
from tests.support import stacks
from tests.support.commands import JOB

pytest_plugins = ['tests.support.in_stack', 'tests.support.card.fixtures']

_WORKER_FIXTURES = {'workers', 'stock_config', 'run_in_stack', 'real_python', 'card_python'}
_ON_REQUEST = {'real_stacks': '--real-stacks', 'slow': '--slow', 'exhaustive': '--exhaustive'}


def pytest_addoption(parser):
    parser.addoption(
        '--real-stacks', action='store_true', help='also run the tests that need compiled mmcv'
    )
    parser.addoption('--slow', action='store_true', help='also run the tests marked slow')
    parser.addoption('--exhaustive', action='store_true', help='also run every case of a sweep')


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker('in_stack') or _WORKER_FIXTURES & set(item.fixturenames):
            item.add_marker('worker')
    for marker, option in _ON_REQUEST.items():
        left_out = [item for item in items if item.get_closest_marker(marker)]
        if left_out and not config.getoption(option):
            items[:] = [item for item in items if not item.get_closest_marker(marker)]
            config.hook.pytest_deselected(items=left_out)


@pytest.fixture(scope='session')
def stack(pytestconfig):
    """The stack that an `in_stack` test is running in."""
    return stacks.STACKS[pytestconfig.stack_name]


@pytest.fixture(scope='session')
def generation(stack):
    return stack.generation


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope='session')
def workers():
    with Workers() as pool:
        yield pool


@pytest.fixture
def job_folder(tmp_path, monkeypatch, workers):
    """tmp_path as the current folder, with job.py, no GPU, and warm workers for the commands."""
    (tmp_path / 'job.py').write_text(JOB)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '')
    monkeypatch.setattr('mmfit.stacks.Workers', lambda *_, **__: nullcontext(workers))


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
def load_stock(workers, stock_config):
    """Loads the file that `stock_config` finds. Further arguments are --cfg-options."""

    def load(package, generation, relative, *overrides):
        return workers.load(stock_config(package, generation, relative), overrides)

    return load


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
    return stacks.real_python
