"""Arguments, stored plans, cgroups and commands."""

import logging
import pickle
import shlex
from pathlib import Path

import pytest
from torch import nn

from mmfit.core.errors import MMFitError
from mmfit.core.job import Card
from mmfit.core.tree import apply_edits
from mmfit.diagnose.causes import name_cause
from mmfit.diagnose.scan import Scan
from mmfit.hooks import MMFitHook
from mmfit.hooks.guard import Guard
from mmfit.hooks.host_usage import cgroup_limit
from mmfit.hooks.live_edits import Plan
from mmfit.hooks.measure import _as_if_trained
from mmfit.hooks.oom import exhausted
from mmfit.hooks.options import HookOptions
from mmfit.hooks.run import Room, tightest
from mmfit.hooks.verdict import Verdict

GIB = 2**30


def worker_death(signal):
    error = RuntimeError('DataLoader worker (pid(s) 7) exited unexpectedly')
    error.__cause__ = RuntimeError(f'DataLoader worker (pid 7) is killed by signal: {signal}.')
    return error


@pytest.mark.parametrize(
    ('arguments', 'words'),
    [
        ({'on_misfit': 'stop'}, "'raise', 'warn' or 'fit'"),
        ({'memory': 16}, "memory='16GiB'"),
        ({'memory': 'lots'}, 'not an amount of memory'),
        ({'gpu': 'no such card'}, "memory='11GiB'"),
        ({'gpu': 't4', 'memory': '8GiB'}, 'gpu and memory both'),
        ({'host_memory': '64'}, 'host_memory'),
        ({'on_missfit': 'warn'}, 'Did you mean on_misfit'),
        ({'allow': ['amp']}, 'freeze, train-size, val-cap'),
        ({'without': ['chekpoint']}, 'Did you mean checkpoint'),
        ({'without': [3]}, "without=['amp']"),
        ({'allow': 'freeze', 'without': 'freeze'}, 'allow and without both'),
        ({'image_size': '4000'}, '4000x3000'),
        ({'objects': 0}, 'whole number'),
        ({'config': 'missing.py'}, 'is not a file'),
    ],
)
def test_bad_arguments_fail_at_construction(arguments, words):
    with pytest.raises(MMFitError) as caught:
        MMFitHook(**arguments)
    assert str(caught.value).startswith('MMFitHook: ')
    assert words in str(caught.value)
    assert '--' not in str(caught.value)


OLD = {
    'loader': {'batch_size': 8, 'prefetch_factor': 2},
    'loop': {'max_iters': 100},
    'hooks': [{'type': 'EMAHook', 'momentum': 0.2}, {'type': 'MMFitHook', 'memory': '8GiB'}],
}
NEW = {
    'loader': {'batch_size': 4},
    'loop': {'max_iters': 200, 'scale': (2, 1)},
    'hooks': [{'type': 'EMAHook', 'momentum': 0.1}, {'type': 'MMFitHook', 'memory': '8GiB'}],
}


def stored_plan():
    plan = Plan.between(OLD, NEW, 1, 'fitted.py')
    return pickle.loads(pickle.dumps(Plan.loads(plan.dumps())))


def test_a_stored_plan_keeps_what_the_user_changed_elsewhere():
    def moved(tree):
        return {**tree, 'hooks': [tree['hooks'][0], {'type': 'MMFitHook', 'memory': '80GiB'}]}

    assert apply_edits(moved(OLD), stored_plan().edits_for(moved(OLD))) == moved(NEW)


def test_the_fitted_config_needs_no_plan_even_when_made_longer():
    assert stored_plan().edits_for({**NEW, 'loop': {**NEW['loop'], 'max_iters': 900}}) == []


def test_a_plan_never_overwrites_a_later_change():
    with pytest.raises(MMFitError, match='(?s)loop.max_iters.*fitted.py'):
        stored_plan().edits_for({**OLD, 'loop': {'max_iters': 150}})


def test_plans_add_up():
    newest = {**NEW, 'loader': {'batch_size': 2, 'num_workers': 0}}
    both = stored_plan().then(Plan.between(NEW, newest, 1, 'again.py'))
    assert apply_edits(OLD, both.edits_for(OLD)) == newest


@pytest.mark.parametrize(
    ('membership', 'files', 'expected'),
    [
        ('0::/job/step', {'job/memory.max': 8 * GIB, 'job/step/memory.max': 'max'}, 8192),
        ('0::/', {'memory.max': 2 * GIB}, 2048),
        ('0::/job', {'job/memory.max': 'max'}, None),
        ('4:memory:/docker/abc\n0::/', {'memory/memory.limit_in_bytes': GIB}, 1024),
        ('4:cpu,memory:/a', {'memory/a/memory.limit_in_bytes': 2**63 - 4096}, None),
    ],
)
def test_cgroup_limit(tmp_path, membership, files, expected):
    contents = {f'sys/fs/cgroup/{name}': value for name, value in files.items()}
    for name, value in {'proc/self/cgroup': membership, **contents}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'{value}\n')
    assert cgroup_limit(tmp_path) == expected


def test_no_cgroups_at_all(tmp_path):
    assert cgroup_limit(tmp_path) is None


def test_the_tightest_rank_is_the_one_with_least_free_not_the_smallest_card():
    small, large = Card('small', 16_000), Card('large', 24_000)
    room = tightest([Room(small, 15_000, 9000, 'a', 0), Room(large, 7000, 9000, 'b', 1)])
    assert (room.rank, room.capacity_mib) == (1, 7000)
    assert room.host_mib == 18_000  # each machine holds one of the two ranks


@pytest.mark.parametrize(
    ('short', 'required', 'options'),
    [
        (None, 9000, '--memory 10000MiB'),
        ('train', 12_000, '--memory 10000MiB'),
        ('train', 9000, '--memory 7650MiB'),  # or `fit` would answer that nothing needs changing
        ('val', 9000, '--memory 10000MiB --with val-cap'),
    ],
)
def test_the_command_asks_for_less_where_the_estimate_was_too_low(short, required, options):
    path = Path("my configs/it's.py")
    verdict = Verdict(required={short: required}, card_mib=10_000, config=path, gpus=4)
    expected = ['mmfit', 'fit', str(path), *options.split(), '--gpus', '4']
    assert shlex.split(verdict.command(short)) == expected


@pytest.mark.parametrize(
    ('error', 'expected'),
    [
        (RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB'), 'gpu'),
        (RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate'), 'gpu'),
        (RuntimeError('DataLoader worker (pid 7) is killed by signal: Killed.'), 'host'),
        (RuntimeError('Unable to find a valid cuDNN algorithm to run convolution'), 'gpu'),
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

    guard = Guard(HookOptions(), nn.Linear(1, 1), logging.getLogger(__name__))
    with pytest.raises(RuntimeError):
        guard.reporting(fail, lambda _: (phase, None))()
    assert remedy in caplog.text
    assert name_cause(Scan([caplog.text.encode()]), None).cause == cause


def test_a_trial_keeps_the_threshold_that_alone_bounds_solos_masks():
    boxes, solo = nn.Module(), nn.Module()
    boxes.test_cfg = {'rcnn': {'score_thr': 0.05}}
    solo.test_cfg = {'nms_pre': 500, 'score_thr': 0.1, 'filter_thr': 0.05}
    _as_if_trained(nn.ModuleList([boxes, solo]))
    assert (boxes.test_cfg['rcnn']['score_thr'], solo.test_cfg['score_thr']) == (0, 0.1)
