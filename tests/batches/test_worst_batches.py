"""Real pipelines and validation loops. The cases are in the modules beside this file."""

import json
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RUNNER = HERE / 'batch_case_runner.py'
ENGINE = ('batch_cases_both', 'batch_cases_engine', 'val_cap_cases')
LEGACY = ('batch_cases_both',)
COMPILED = ('val_cap_cases_compiled',)


def cases_in(modules):
    return [
        f'{module}.{name}'
        for module in modules
        for name in re.findall(r'^def (case_\w+)', (HERE / f'{module}.py').read_text(), re.M)
    ]


def results_of(finished, folder):
    assert finished.returncode == 0, finished.stderr[-5000:]
    return json.loads((folder / 'results.json').read_text())


@pytest.fixture(scope='module')
def engine(run_in_stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp('engine')
    finished = run_in_stack('mmdet', 'mmengine', RUNNER, folder, 'mmengine', *ENGINE)
    return results_of(finished, folder)


@pytest.fixture(scope='module')
def legacy(run_in_stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp('legacy')
    return results_of(run_in_stack('mmdet', 'mmcv1', RUNNER, folder, 'mmcv1', *LEGACY), folder)


@pytest.fixture(scope='module')
def compiled(real_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp('compiled')
    command = [real_python('mmengine'), RUNNER, folder, 'mmengine', *COMPILED]
    return results_of(subprocess.run(command, capture_output=True, text=True), folder)


@pytest.mark.parametrize('case', cases_in(ENGINE))
def test_mmengine(engine, case):
    assert not engine[case], engine[case]


@pytest.mark.parametrize('case', cases_in(LEGACY))
def test_mmcv1(legacy, case):
    assert not legacy[case], legacy[case]


@pytest.mark.real_stacks
@pytest.mark.parametrize('case', cases_in(COMPILED))
def test_with_compiled_ops(compiled, case):
    assert not compiled[case], compiled[case]
