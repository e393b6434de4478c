"""The in_stack marker, through a pytest of its own on a small suite."""

import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.stacks import ROOT

pytestmark = pytest.mark.worker

INSIDE_ONLY = """
import os, sys
import pytest
from tests.one.helper import same

assert sys.argv[0].endswith('inner_pytest.py')
pytestmark = pytest.mark.in_stack('venv')

@pytest.fixture(scope='module')
def seen():
    os.environ['MODULE_FIXTURE'] = 'alive'
    yield []
    del os.environ['MODULE_FIXTURE']

@pytest.mark.parametrize('count', [1, 2])
def test_shared(seen, count, generation, local):
    seen.append(generation)
    assert seen == ['mmengine'] * count

def test_fails():
    same(6 * 7, 43)

def test_skips():
    pytest.skip('not today')

def test_deselected():
    pass
"""
MIXED = """
import os, sys
import pytest

def test_outside(tmp_path):
    assert not sys.argv[0].endswith('inner_pytest.py')

@pytest.mark.in_stack('venv')
def test_torn_down(stack, in_tmp_path):
    assert 'MODULE_FIXTURE' not in os.environ

@pytest.mark.in_stack('venv')
def test_crashes():
    os._exit(7)

@pytest.mark.in_stack('venv', 'real-mmcv1')
def test_after_the_crash(stack):
    assert stack.kind == 'venv'
"""


@pytest.fixture
def run_suite(tmp_path):
    tests = tmp_path / 'tests'
    shutil.copytree(ROOT / 'tests/support', tests / 'support')
    for name in ('setup.cfg', 'tests/conftest.py', 'tests/__init__.py'):
        shutil.copy(ROOT / name, tmp_path / name)
    files = {
        'one/conftest.py': 'import pytest\n@pytest.fixture\ndef local(): pass',
        'one/helper.py': 'def same(a, b): assert a == b',
        'one/test_name.py': INSIDE_ONLY,
        'one/test_other.py': MIXED.replace('(stack', '(local, stack'),
        'two/test_name.py': 'def test_same_file_name(): pass',
    }
    for name, text in files.items():
        (tests / name).parent.mkdir(exist_ok=True)
        (tests / name).write_text(text)

    def run(*arguments):
        command = [sys.executable, '-m', 'pytest', 'tests/one', 'tests/two', '--junitxml=out.xml']
        command += [f'--basetemp={tmp_path / "tmp"}', *arguments]
        subprocess.run(command, cwd=tmp_path, env={**os.environ, 'PYTHONPATH': str(ROOT)})
        cases = ElementTree.parse(tmp_path / 'out.xml').iter('testcase')
        return {case.get('name'): ''.join(case.itertext()) for case in cases}

    return run


@pytest.mark.parametrize('arguments', [(), ('-n2', '--dist=loadfile')], ids=['alone', 'xdist'])
def test_each_test_is_reported_by_itself(run_suite, arguments):
    outcomes = run_suite('-k', 'not deselected', *arguments)
    assert 'assert 42 == 43' in outcomes.pop('test_fails[venv]')
    assert 'not today' in outcomes.pop('test_skips[venv]')
    assert 'ended with status 7' in outcomes.pop('test_crashes[venv]')
    passed = ['shared[venv-1]', 'shared[venv-2]', 'torn_down[venv]', 'after_the_crash[venv]']
    assert outcomes == {f'test_{name}': '' for name in (*passed, 'outside', 'same_file_name')}


def test_the_quick_suite_starts_no_stack(run_suite, tmp_path):
    assert run_suite('-m', 'not worker') == {'test_outside': '', 'test_same_file_name': ''}
    assert not list(tmp_path.glob('tmp/venv*'))


def test_a_module_that_cannot_be_imported_is_an_error(run_suite, tmp_path):
    (tmp_path / 'tests/one/helper.py').write_text('import no_such_module')
    (error,) = run_suite().values()
    assert "No module named 'no_such_module'" in error
