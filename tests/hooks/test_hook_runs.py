"""Real runners on the CPU. The cases are in the scripts beside this file."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

# The rest of engine_cases.py runs with the real stacks, to keep the everyday suite short.
EVERYDAY = [
    'case_measuring_the_worst_batch_changes_no_weight',
    'case_fit_trains_as_the_written_config_does',
    'case_a_resumed_run_keeps_its_plan',
    'case_the_python_api_gives_a_config_that_trains',
    'case_two_ranks_agree_on_the_plan_of_the_tighter',
    'case_two_ranks_stop_together',
    'case_two_ranks_stop_together_when_one_cannot_apply_the_plan',
]


def cases(generation, script, indent=''):
    names = re.findall(rf'^{indent}def (case_\w+)', (HERE / script).read_text(), re.MULTILINE)
    return [(generation, script, name) for name in names]


REAL = [
    *cases('mmengine', 'engine_cases.py'),
    *cases('mmengine', 'real_cases.py'),
    *cases('mmcv1', 'real_cases.py', indent=' *'),  # the indented ones are for mmcv 1.x alone
]


def failure(finished, folder, case):
    assert finished.returncode == 0, finished.stderr[-5000:]
    return json.loads((folder / 'results.json').read_text())[case]


@pytest.fixture(scope='module')
def pure_run(run_in_stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp('pure')
    script = HERE / 'engine_cases.py'
    return run_in_stack('mmpretrain', 'mmengine', script, folder, *EVERYDAY), folder


@pytest.fixture(scope='module')
def real_run(real_python, tmp_path_factory):
    @functools.lru_cache(None)
    def run(generation, script):
        folder = tmp_path_factory.mktemp(generation)
        # torch 1.13 cannot trace, so the worker runs in the Python of these tests.
        worker = {'MMFIT_PYTHON': sys.executable} if generation == 'mmcv1' else {}
        command = [real_python(generation), HERE / script, folder]
        environ = {**os.environ, 'CUDA_VISIBLE_DEVICES': '', **worker}
        return subprocess.run(command, env=environ, capture_output=True, text=True), folder

    return run


@pytest.mark.parametrize('case', EVERYDAY)
def test_in_the_pure_stack(pure_run, case):
    traceback = failure(*pure_run, case)
    assert not traceback, traceback


@pytest.mark.real_stacks
@pytest.mark.parametrize(('generation', 'script', 'case'), REAL)
def test_in_the_real_stacks(real_run, generation, script, case):
    traceback = failure(*real_run(generation, script), case)
    assert not traceback, traceback
