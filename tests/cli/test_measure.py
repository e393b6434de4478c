"""mmfit measure, on the simulated card."""

import ctypes
import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.commands import document, run

pytestmark = pytest.mark.in_stack('card-mmengine', 'card-mmcv1')

CONTEXT_MIB = 333
RESNET = 'resnet/resnet18_8xb32_in1k.py'


def report_in_use(mib):
    program = Path('nvidia-smi')
    program.write_text(
        f'#!/bin/sh\ncase $1 in *used*) echo 0, {mib};; *) echo 0, GPU-a, Tesla T4, 15360;; esac\n'
    )
    program.chmod(0o755)


@pytest.fixture
def config(generation, stock_config):
    package = 'mmcls' if generation == 'mmcv1' else 'mmpretrain'
    return str(stock_config(package, generation, RESNET))


@pytest.fixture(autouse=True)
def records(card, job_folder, monkeypatch):
    """The records' folder, and memory that is taken outside the allocator, as a context is."""
    monkeypatch.setattr(sys, 'path', sys.path.copy())
    monkeypatch.delenv('CUDA_VISIBLE_DEVICES')
    monkeypatch.setattr('mmfit.estimation.card_records.cache_dir', Path.cwd)
    report_in_use('4')
    monkeypatch.setenv('PATH', f'{Path.cwd()}{os.pathsep}{os.environ["PATH"]}')
    runtime, context = ctypes.CDLL(None), ctypes.c_void_p()
    assert runtime.cudaMalloc(ctypes.byref(context), ctypes.c_size_t(CONTEXT_MIB << 20)) == 0
    yield Path.cwd() / 'cards'
    runtime.cudaFree(context)


@pytest.mark.slow
def test_it_prints_the_peaks_and_records_the_context(config, records):
    found = document('measure', config)
    for phase in ('train', 'val'):  # the estimate has cuDNN's workspace, which this card lacks
        assert 1 <= found[phase]['estimated_mib'] / found[phase]['measured_mib'] < 1.15
    (path,) = records.iterdir()
    assert found['context'] == {
        'allowance_mib': 500,
        'measured_mib': CONTEXT_MIB,
        'record': str(path),
    }
    record = json.loads(path.read_text())
    assert (record['card'], record['context_mib']) == ('Simulated card', CONTEXT_MIB)


@pytest.mark.in_stack('card-mmengine')
def test_a_card_that_runs_out_is_reported_and_no_record_is_kept_on_request(config, card, records):
    card.resize(CONTEXT_MIB + 700)
    result = run('measure', config, '--no-record')
    assert result.exit_code == 0, result.output
    assert 'out of memory' in result.stdout and f'took {CONTEXT_MIB} MiB' in result.stdout
    assert not records.exists()


@pytest.mark.in_stack('card-mmengine')
@pytest.mark.parametrize(
    'in_use, later, reason',
    [
        ('900', 0, 'other processes hold 900 MiB'),
        ('N/A', 0, 'does not say'),
        ('4', 9000, '9000 MiB'),
    ],
)
def test_another_process_is_not_taken_for_the_context(records, monkeypatch, in_use, later, reason):
    report_in_use(in_use)
    monkeypatch.setattr('mmfit.cli.measure.context_mib', lambda: later)
    result = run('measure', 'job.py')
    assert result.exit_code == 0 and reason in result.stdout and 'measured' in result.stdout
    assert not records.exists()


@pytest.mark.in_stack('card-mmcv1')
def test_mmsyncbn_needs_no_process_group(config):
    found = document('measure', config, '--cfg-options', 'model.backbone.norm_cfg.type=MMSyncBN')
    assert found['train']['measured_mib'] > 0


@pytest.mark.in_stack('card-mmengine')
def test_a_cache_that_cannot_be_written_loses_no_figure(config, records):
    records.write_text('')
    result = run('measure', config)
    assert result.exit_code == 0 and 'not recorded' in result.stdout
    assert f'took {CONTEXT_MIB} MiB' in result.stdout
