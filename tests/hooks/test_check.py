"""The check, the watcher and the report on the simulated card, in mmengine's Runner."""

import ctypes
import random
import re
import shlex
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from mmengine.logging import MessageHub
from mmengine.runner import Runner
from mmpretrain.datasets import PackInputs

from mmfit.core.errors import NoWorkerError
from mmfit.core.job import Target
from mmfit.data import images
from mmfit.estimation.estimator import Estimator
from mmfit.hooks import check, deadline, memory, trial
from mmfit.hooks.verdict import MisfitError
from tests.hooks.support import WORKERS, greedy, raises
from tests.hooks.support import hook_environment as hook_environment
from tests.hooks.tiny_classifier import BATCH_ONLY, batch_and_steps, build, write_config
from tests.hooks.tiny_classifier import quick_start as quick_start

pytestmark = [pytest.mark.in_stack('card-mmengine'), pytest.mark.usefixtures('card')]

# Wide enough for training to take about 2 GiB, and half that at half the batch.
WIDE = """
model['backbone'].update(stem_channels=64, base_channels=64)
model['head']['in_channels'] = 256
pipeline[1]['scale'] = (512, 512)
train_cfg.update(max_iters=2, val_interval=2)
default_hooks['checkpoint'] = None
"""
TOO_SMALL_MIB = 1900
WORKING_LOADER = "train_dataloader['num_workers'] = 1"


def runner_of(extra='', **hook):
    return build(write_config('iterations', extra=WIDE + extra, **{'on_misfit': 'raise', **hook}))


def trained(extra='', **hook):
    runner = runner_of(extra, **hook)
    runner.train()
    assert runner.iter == runner.max_iters
    return runner


def host_estimate(extra=''):
    path = write_config('iterations', extra=WIDE + extra)
    return Estimator(WORKERS, Target()).host(WORKERS.load(path))


def without_a_worker():
    missing = mock.Mock(side_effect=NoWorkerError('No Python can trace.', 'Run: mmfit setup'))
    return mock.patch.multiple(WORKERS, load=missing, for_config=missing)


class Clock:
    """The deadline's, which stands still until a test lets time pass."""

    def __init__(self, monkeypatch):
        self.now = 0
        self._patch = monkeypatch
        monkeypatch.setattr(deadline, 'monotonic', lambda: self.now)

    def charge(self, owner, name, seconds):
        """Each call of that function begins by taking so long."""
        function = getattr(owner, name)

        def slow(*arguments, **options):
            self.now += seconds
            return function(*arguments, **options)

        self._patch.setattr(owner, name, slow)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def old_torch(monkeypatch):
    """No mem_get_info. The card has no driver, so its runtime answers the driver's question."""
    driver = mock.Mock(spec=[], cuMemGetInfo_v2=ctypes.CDLL(None).cudaMemGetInfo)
    monkeypatch.setattr(memory, 'ctypes', mock.Mock(wraps=ctypes, CDLL=lambda name: driver))
    monkeypatch.delattr(torch.cuda, 'mem_get_info')


def test_data_beyond_the_limits_only_brings_a_warning():
    log = str(trained(image_size='30000x30000').log)
    assert 'could not estimate this run' in log and 'could not run the worst batch' in log
    assert 'beyond the limit' in log and 'this run was not checked' in log


def test_an_old_torch_reads_what_is_free_on_the_models_card(card, old_torch):
    card.resize(1000, device=1)
    held = torch.empty(100 << 20, dtype=torch.uint8, device=1)
    assert memory.CudaMemory(held.device).capacity() == 1000
    assert torch.cuda.current_device() == 0


@pytest.mark.slow
def test_an_old_torch_is_checked_and_watched(old_torch):
    log = trained().log
    log.assert_no_fault()
    (tried,) = re.findall(r'worst training batch took ([\d.]+) GiB', str(log))
    (measured,) = re.findall(r'training peak predicted \d+ MiB, measured (\d+) MiB', str(log))
    assert float(tried) * 1024 == pytest.approx(int(measured), rel=0.05)


def test_trial_steps_run_late_in_training_and_put_the_clock_back():
    clocks = []

    def read_clock(module, inputs):
        if type(module).__name__ == 'ResNet':
            hub = MessageHub.get_current_instance()
            clocks.append(tuple(map(hub.get_info, ('epoch', 'iter', 'max_epochs', 'max_iters'))))

    with torch.nn.modules.module.register_module_forward_pre_hook(read_clock):
        build(write_config()).train()
        plain = clocks.copy()
        clocks.clear()
        build(write_config(on_misfit='raise')).train()
    assert clocks == [(1000, 1_000_000, 2000, 2_000_000)] * 4 + plain


def test_a_measured_misfit_outranks_the_estimate():
    runner = runner_of(without=['val-cap'])
    with greedy('validation'), raises(MisfitError, 'the worst validation batch ran out of memory'):
        runner.train()


def test_an_estimate_that_no_measurement_confirms_only_warns(card):
    card.resize(100)  # less than the estimate's margin
    runner = build(write_config('iterations', on_misfit='raise'))
    with mock.patch.object(check, 'measure', side_effect=KeyError('a bug')):
        runner.train()
    assert 'no measurement bears the estimate out' in str(runner.log)
    assert runner.iter == 4


def test_without_a_worker_a_compiled_models_misfit_only_warns():
    with without_a_worker(), greedy('validation'), mock.patch.object(Runner, '_maybe_compile'):
        runner = runner_of('compile = True')
        with pytest.raises(torch.cuda.OutOfMemoryError):
            runner.train()
    assert 'features that the check does not follow' in str(runner.log)
    assert runner.iter == 2


@pytest.mark.parametrize('phase', ['training', 'validation'])
def test_out_of_memory_is_explained_and_let_through(old_torch, phase):
    runner = runner_of(on_misfit='warn')
    with greedy(phase), pytest.raises(torch.cuda.OutOfMemoryError):
        runner.train()
    (report,) = [line for line in runner.log.lines if 'ran out of GPU memory' in line]
    for words in (f'{phase} ran out', 'x3x512x512', '.png', '32x32', 'mmfit fit '):
        assert words in report


def test_host_ram_stops_a_run_only_beyond_doubt():
    host = host_estimate()
    least = host.least_mib
    assert least < host.required_mib - host.breakdown['cuda']
    assert 'host RAM may run short' in str(trained(host_memory=f'{least}MiB').log)
    with raises(MisfitError, f'of host RAM, and the limit is {least - 1} MiB'):
        trained(host_memory=f'{least - 1}MiB')


def test_host_ram_for_a_validation_that_never_runs_stops_nothing():
    limit = host_estimate().least_mib - 1
    runner = runner_of(host_memory=f'{limit}MiB')
    runner._val_loop = None
    runner.train()
    assert 'host RAM may run short' in str(runner.log)


def test_a_doubtful_host_shortage_changes_no_run():
    limit = host_estimate(WORKING_LOADER).required_mib - 1  # which fewer workers would meet
    runner = trained(WORKING_LOADER, on_misfit='fit', host_memory=f'{limit}MiB')
    assert (runner.train_dataloader.num_workers, *batch_and_steps(runner)) == (1, 8, 1)
    assert not Path(runner.work_dir, 'mmfit').exists()
    assert f'--host-memory {limit}MiB' in str(runner.log)


def test_a_doubtful_host_shortage_blocks_no_plan_for_the_card(card):
    card.resize(TOO_SMALL_MIB)
    runner = trained(on_misfit='fit', host_memory='1GiB', without=BATCH_ONLY)
    assert batch_and_steps(runner) == (2, 4)  # half the batch leaves no context and margin
    assert 'host RAM may run short' in str(runner.log)


def test_training_starts_when_the_survey_runs_late(clock, monkeypatch, tmp_path):
    monkeypatch.setattr('mmfit.data.survey_cache.cache_dir', lambda: tmp_path)
    clock.charge(images, '_entries', 200)
    log = str(trained().log)
    assert 'time_limit=300 left too little time to estimate this run (Listing' in log
    assert 'this run was not checked' in log
    assert 'worst training batch took' in str(trained().log)  # the next run has less to do


@pytest.mark.slow
def test_a_worker_that_hangs_is_ended_and_leaves_the_trial_its_time(monkeypatch):
    """The module hangs only in the worker, where the check imports it."""
    Path('hanging.py').write_text(
        "import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(600)"
    )
    started = time.monotonic()

    def hanging_takes_250_seconds():
        assert time.monotonic() - started < 100
        return 250 if Path('pid').exists() and Path('pid').read_text() else 0

    monkeypatch.setattr(deadline, 'monotonic', hanging_takes_250_seconds)
    log = str(trained(imports=['hanging']).log)
    assert 'too little time to estimate this run (running the model)' in log
    assert 'worst training batch took' in log
    assert not psutil.pid_exists(int(Path('pid').read_text()))


def test_both_checks_share_the_time_and_training_does_not_count(clock):
    clock.charge(check, 'measure', 40)
    clock.charge(Runner, 'load_or_resume', 1000)  # between the two
    assert str(trained(on_misfit='fit', time_limit=100).log).count('training batch took') == 2
    log = str(trained(on_misfit='fit', time_limit=70).log)
    assert log.count('training batch took') == 1
    assert 'time_limit=70 left too little time to run the worst batch' in log


@pytest.mark.parametrize('on_misfit', ['raise', 'fit'])
def test_a_proven_misfit_stops_the_run_although_the_search_runs_late(card, clock, on_misfit):
    card.resize(TOO_SMALL_MIB)
    clock.charge(check, 'fit_config', 1000)
    runner = runner_of(on_misfit=on_misfit)
    with raises(MisfitError, 'To write a config that fits: mmfit fit ') as caught:
        runner.train()
    assert 'the worst training batch ran out of memory' in str(caught.value)
    assert 'too little time to fit the config' in str(runner.log)
    assert not list(Path(runner.work_dir).glob('mmfit/*'))


def test_a_misfit_in_training_stands_when_validation_gets_no_time(card, clock):
    card.resize(TOO_SMALL_MIB)
    clock.charge(trial, 'exhausted', 1000)  # as training runs out
    with raises(MisfitError, 'the worst training batch ran out of memory'):
        runner_of().train()


@pytest.mark.slow
def test_the_log_says_when_a_survey_was_only_spot_checked(monkeypatch, tmp_path):
    monkeypatch.setattr('mmfit.data.survey_cache.cache_dir', lambda: tmp_path)
    monkeypatch.setattr('mmfit.data.watch.SPOT_CHECKED_FILES', 4)
    first, second = (str(trained().log) for _ in range(2))
    assert 'overwritten in place' not in first
    assert 'overwritten in place' in second


@pytest.mark.parametrize('draw', [lambda: np.random.rand(), lambda: random.gauss(0, 0.1)])
def test_a_transform_that_retries_for_ever_is_ended(clock, monkeypatch, draw):
    pack, tries = PackInputs.transform, []

    def retrying(step, results):
        while clock.now < 1000:  # far past the limit, so a failure is no hang
            tries.append(draw())
            clock.now += 1
            if clock.now >= 300:  # training, which follows, needs a transform that works
                monkeypatch.setattr(PackInputs, 'transform', pack)
        return pack(step, results)

    runner = runner_of()
    monkeypatch.setattr(PackInputs, 'transform', retrying)
    runner.train()
    assert len(tries) == 300
    assert 'run the worst batch (Running the pipeline step PackInputs)' in str(runner.log)
    assert runner.iter == runner.max_iters


def test_a_late_validation_survey_leaves_training_measured(clock, monkeypatch):
    def late_for_validation(config, phase, workload, progress, real=trial.data_facts):
        clock.now += 1000 * (phase == 'val')
        return real(config, phase, workload, progress)

    def too_high(estimator, config, phase, real=Estimator.phase):
        step = real(estimator, config, phase)
        return replace(step, required_mib=1 << 30) if phase == 'val' else step

    monkeypatch.setattr(trial, 'data_facts', late_for_validation)
    log = str(trained().log)
    assert 'worst training batch took' in log
    assert 'too little time to run the worst validation batch' in log
    assert 'validation needs an estimated' in log
    monkeypatch.setattr(Estimator, 'phase', too_high)
    assert 'no measurement bears the estimate out' in str(trained().log)


def test_a_second_check_without_time_lets_the_first_stand(clock):
    clock.charge(check.Check, '_report_fit', 1000)
    log = str(trained(on_misfit='fit').log)
    assert log.count('training batch took') == 1
    assert 'the first one stands' in log
    assert 'not checked' not in log


def test_the_command_in_a_late_warning_leaves_the_survey_for_the_next_run(
    clock, monkeypatch, tmp_path
):
    from click.testing import CliRunner

    from mmfit.cli.program import main as program

    monkeypatch.setattr('mmfit.data.survey_cache.cache_dir', lambda: tmp_path)
    clock.charge(images, '_entries', 1000)  # no run could finish this survey
    warning = next(line for line in trained().log.lines if 'too little time' in line)
    assert 'reads an unfinished JSON annotation file from its start' in warning
    words = shlex.split(warning.rpartition(f'{Path.cwd()}: mmfit ')[2])
    outcome = CliRunner().invoke(program, words)
    assert (words[0], outcome.exit_code) == ('estimate', 0), outcome.output
    assert 'too little time' not in str(trained().log)
