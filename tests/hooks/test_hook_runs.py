"""Real runners on the CPU. The cases are in the scripts beside this file."""

import functools
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def cases_in(script, indent=''):
    return re.findall(rf'^{indent}def (case_\w+)', (HERE / script).read_text(), re.MULTILINE)


def results_of(finished, folder):
    assert finished.returncode == 0, finished.stderr[-5000:]
    return json.loads((folder / 'results.json').read_text())


@pytest.fixture(scope='module')
def engine_results(run_in_stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp('engine')
    finished = run_in_stack('mmpretrain', 'mmengine', HERE / 'engine_cases.py', folder)
    return results_of(finished, folder)


@pytest.mark.parametrize('case', cases_in('engine_cases.py'))
def test_mmengine(engine_results, case):
    assert not engine_results[case], engine_results[case]


@pytest.fixture(scope='module')
def real_results(real_python, tmp_path_factory):
    @functools.lru_cache(None)
    def run(generation):
        folder = tmp_path_factory.mktemp(generation)
        # torch 1.13 cannot trace, so the worker runs in the Python of these tests.
        worker = {'MMFIT_PYTHON': sys.executable} if generation == 'mmcv1' else {}
        environ = {**os.environ, 'CUDA_VISIBLE_DEVICES': '', **worker}
        command = [real_python(generation), HERE / 'real_cases.py', folder]
        return subprocess.run(command, env=environ, capture_output=True, text=True), folder

    return lambda generation: results_of(*run(generation))


REAL_CASES = [
    *itertools.product(['mmcv1', 'mmengine'], cases_in('real_cases.py')),
    *itertools.product(['mmcv1'], cases_in('real_cases.py', indent='    ')),
]


@pytest.mark.real_stacks
@pytest.mark.parametrize(('generation', 'case'), REAL_CASES)
def test_train_scripts(real_results, generation, case):
    assert not real_results(generation)[case], real_results(generation)[case]
