"""Recognising and reporting an out-of-memory error."""

import logging
import subprocess
import sys

import pytest
from torch import nn

from mmfit.diagnose.causes import name_cause
from mmfit.diagnose.scan import Scan
from mmfit.hooks.faults import exhausted
from mmfit.hooks.monitor import Monitor
from mmfit.hooks.options import HookOptions

pytestmark = pytest.mark.worker  # imports torch


def worker_death(signal):
    error = RuntimeError('DataLoader worker (pid(s) 7) exited unexpectedly')
    error.__cause__ = RuntimeError(f'DataLoader worker (pid 7) is killed by signal: {signal}.')
    return error


@pytest.mark.parametrize(
    ('error', 'expected'),
    [
        (RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB'), 'gpu'),
        (RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate'), 'gpu'),
        (RuntimeError('DataLoader worker (pid 7) is killed by signal: Killed.'), 'host'),
        (RuntimeError('Unable to find a valid cuDNN algorithm to run convolution'), 'gpu'),
        (RuntimeError('CUDA driver error: out of memory'), 'gpu'),
        (RuntimeError('Triton Error [CUDA]: out of memory'), 'gpu'),
        (RuntimeError('std::bad_alloc: out of memory'), 'host'),
        (worker_death('Killed'), 'host'),
        (worker_death('Bus error'), 'shared'),
        (MemoryError(), 'host'),
        (RuntimeError('DataLoader worker (pid 7) is killed by signal: Segmentation fault.'), None),
        (ValueError('out of memory'), None),
    ],
)
def test_which_memory_ran_out(error, expected):
    assert exhausted(error) == expected


@pytest.mark.parametrize(
    ('error', 'phase', 'remedy', 'cause'),
    [
        (RuntimeError('CUDA out of memory.'), 'train', 'mmfit fit', 'cuda-train'),
        (RuntimeError('CUDA out of memory.'), 'val', 'mmfit fit', 'cuda-val'),
        (worker_death('Killed'), 'train', '--host-memory', 'host-memory'),
        (worker_death('Bus error'), 'train', '/dev/shm', 'shared-memory'),
    ],
)
def test_the_report_of_an_error_is_enough_for_diagnose(error, phase, remedy, cause, caplog):
    def fail():
        raise error

    monitor = Monitor(HookOptions(), nn.Linear(1, 1), logging.getLogger(__name__))
    with pytest.raises(RuntimeError):
        monitor.reporting(fail, lambda _: (phase, None))()
    assert remedy in caplog.text
    assert name_cause(Scan([caplog.text.encode()]), None).cause == cause


def test_a_check_that_cannot_be_imported_is_logged_and_the_run_goes_on():
    script = """
import logging, sys
for name in ('mmfit.hooks.check', 'mmfit.planner', 'mmfit.stacks', 'mmfit.runtime.batches'):
    sys.modules[name] = None  # importing it raises
from torch import nn
import mmfit.hooks.startup
from mmfit.hooks.monitor import Monitor
from mmfit.hooks.options import HookOptions
from mmfit.hooks.verdict import Verdict
monitor = Monitor(HookOptions(), nn.Linear(1, 1), logging.getLogger())
assert monitor.check(lambda: None) == Verdict()
"""
    done = subprocess.run([sys.executable, '-c', script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 'mmfit could not check this run: ModuleNotFoundError' in done.stderr
