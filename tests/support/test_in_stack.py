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
IN_VENV = "import pytest\npytestmark = pytest.mark.in_stack('venv')\n"
BROKEN_TEARDOWN = """
import pytest

@pytest.fixture(scope={scope!r})
def broken():
    yield
    raise OSError('cannot clean up')

@pytest.mark.in_stack('venv')
def test_uses_it(broken):
    pass
"""
PASSED = ('passed', '')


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

    def run(*arguments, modules=()):
        """pytest's status, and each test's JUnit tag and text. `modules` replace the suite."""
        folders = ['tests/own'] if modules else ['tests/one', 'tests/two']
        (tests / 'own').mkdir()
        for index, text in enumerate(modules):
            (tests / f'own/test_{index}.py').write_text(text)
        command = [sys.executable, '-m', 'pytest', *folders, '--junitxml=out.xml']
        command += [f'--basetemp={tmp_path / "tmp"}', *arguments]
        done = subprocess.run(command, cwd=tmp_path, env={**os.environ, 'PYTHONPATH': str(ROOT)})
        cases = ElementTree.parse(tmp_path / 'out.xml').iter('testcase')
        return done.returncode, {case.get('name'): outcome(case) for case in cases}

    return run


def outcome(case):
    return ' '.join(each.tag for each in case) or 'passed', ''.join(case.itertext())


def assert_outcome(found, tag, words):
    assert found[0] == tag
    assert words in found[1]


@pytest.mark.parametrize('arguments', [(), ('-n2', '--dist=loadfile')], ids=['alone', 'xdist'])
def test_each_test_is_reported_by_itself(run_suite, arguments):
    status, outcomes = run_suite('-k', 'not deselected', *arguments)
    assert status == pytest.ExitCode.TESTS_FAILED
    assert_outcome(outcomes.pop('test_fails[venv]'), 'failure', 'assert 42 == 43')
    assert_outcome(outcomes.pop('test_skips[venv]'), 'skipped', 'not today')
    assert_outcome(outcomes.pop('test_crashes[venv]'), 'failure', 'ended with status 7')
    passed = ['shared[venv-1]', 'shared[venv-2]', 'torn_down[venv]', 'after_the_crash[venv]']
    assert outcomes == {f'test_{name}': PASSED for name in (*passed, 'outside', 'same_file_name')}


@pytest.mark.parametrize(
    'scope, tail, blamed',
    [
        ('module', '', 'test_uses_it[venv]'),
        ('module', 'def test_plain(): pass', 'test_plain'),
        ('session', '', 'test_next[venv]'),
    ],
)
def test_a_failed_teardown_is_an_error_of_the_last_test_in_scope(run_suite, scope, tail, blamed):
    modules = [BROKEN_TEARDOWN.format(scope=scope) + tail, IN_VENV + 'def test_next(): pass']
    status, outcomes = run_suite(modules=modules)
    assert status == pytest.ExitCode.TESTS_FAILED
    assert_outcome(outcomes.pop(blamed), 'error', 'cannot clean up')
    assert set(outcomes.values()) == {PASSED}


def test_a_module_that_skips_itself_is_reported(run_suite):
    module = IN_VENV + "pytest.importorskip('no_such_module')\ndef test_never(): assert False"
    status, outcomes = run_suite(modules=[module])
    assert (status, list(outcomes)) == (pytest.ExitCode.OK, ['module[venv]'])
    assert_outcome(outcomes['module[venv]'], 'skipped', 'no_such_module')


@pytest.mark.parametrize(
    'body, words',
    [('import no_such_module', "No module named 'no_such_module'"), ('', 'has no tests')],
)
def test_a_module_that_gives_no_tests_is_an_error(run_suite, body, words):
    status, outcomes = run_suite(modules=[IN_VENV + body])
    assert status == pytest.ExitCode.INTERRUPTED
    (error,) = outcomes.values()
    assert_outcome(error, 'error', words)


def test_the_quick_suite_starts_no_stack_and_imports_no_slow_module(run_suite, tmp_path):
    slow = 'import pytest, no_such_module\npytestmark = [pytest.mark.worker]'
    (tmp_path / 'tests/two/test_slow.py').write_text(slow)
    quick = {'test_outside': PASSED, 'test_same_file_name': PASSED}
    assert run_suite('-m', 'not worker') == (pytest.ExitCode.OK, quick)
    assert not list(tmp_path.glob('tmp/venv*'))


def test_a_longer_marker_expression_still_finds_tests_in_stacks(run_suite):
    found = run_suite('-m', 'not worker or in_stack', modules=[IN_VENV + 'def test_in(): pass'])
    assert found == (pytest.ExitCode.OK, {'test_in[venv]': PASSED})


@pytest.mark.parametrize('needed', ['', '1'], ids=['skips', 'fails-where-needed'])
def test_a_missing_card_is_explained(run_suite, tmp_path, monkeypatch, needed):
    marked = "import pytest\n{}pytest.mark.in_stack('card-mmcv1')\ndef test_it(): pass"
    modules = [marked.format('@'), marked.format('pytestmark = '), 'def test(run_on_card): pass']
    monkeypatch.setenv('PATH', str(tmp_path))
    monkeypatch.setenv('MMFIT_NEEDS_CARD', needed)
    status, outcomes = run_suite('--continue-on-collection-errors', modules=modules)
    assert status == (pytest.ExitCode.TESTS_FAILED if needed else pytest.ExitCode.OK)
    assert [tag == 'skipped' for tag, _ in outcomes.values()] == [not needed] * 3
    assert all('gcc is not installed' in text for _, text in outcomes.values())
