"""The job runner: its feeds, ranks, card sizes and replays."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.support.card.cases import stock_job
from tests.support.card.jobs import JobFailed

GENERATIONS = ('mmengine', 'mmcv1')
RESNET18_MIB = 11_689_512 * 4 / 2**20


@contextmanager
def note_peak_of_each_card(notes):
    import torch

    yield
    notes['reserved'] = [torch.cuda.memory_reserved(device) for device in range(2)]


@pytest.mark.parametrize('dtype', ['float32', 'float16'])
@pytest.mark.slow
def test_computing_values_changes_no_peak(trainer, stock_config, dtype):
    job = stock_job(stock_config, 'mmengine', 'classifier', dtype)
    plain, with_values = trainer.run(replace(job, values=False)), trainer.run(job)
    for peak in ('start_mib', 'train_mib', 'val_mib', 'reserved_mib'):
        assert getattr(with_values, peak) == getattr(plain, peak) > RESNET18_MIB


@pytest.mark.parametrize('generation', GENERATIONS)
@pytest.mark.slow
def test_a_replay_predicts_which_cards_run_the_job(trainer, stock_config, generation, tmp_path):
    job = stock_job(stock_config, generation, 'classifier')
    recorded = trainer.run(replace(job, find_smallest=True, history=tmp_path / 'history'))
    assert recorded.train_mib <= recorded.smallest_mib <= recorded.reserved_mib

    sizes = [recorded.smallest_mib, round(recorded.smallest_mib * 0.98)]
    assert trainer.replay(tmp_path / 'history', sizes) == [True, False]
    assert [not trainer.run(replace(job, mib=mib)).out_of_memory for mib in sizes] == [True, False]


@pytest.mark.parametrize('generation', GENERATIONS)
@pytest.mark.slow
def test_two_ranks_add_the_gradient_buckets(trainer, stock_config, generation):
    job = stock_job(stock_config, generation, 'classifier', iterations=3)
    alone, together = trainer.run(job), trainer.run(replace(job, ranks=2))
    assert together.train_mib - alone.train_mib == pytest.approx(RESNET18_MIB, abs=6)


def test_gpu_id_trains_on_that_card_alone(trainer, stock_config):
    around = f'{__file__}:note_peak_of_each_card'
    outcome = trainer.run(stock_job(stock_config, 'mmcv1', 'dense head', gpu_id=1, around=around))
    first, second = outcome.notes[0]['reserved']
    assert first == 0 < second


@pytest.mark.parametrize('generation', GENERATIONS)
@pytest.mark.parametrize('kind', ['classifier', 'segmentor', 'dense head'])
@pytest.mark.slow
def test_ordinary_batches_come_through_the_pipeline(trainer, stock_config, generation, kind):
    job = stock_job(stock_config, generation, kind, feed='ordinary', epochs=2)
    outcome = trainer.run(job)
    assert (outcome.iterations, outcome.out_of_memory, outcome.failed) == (4, '', {})
    assert RESNET18_MIB < outcome.val_mib < outcome.train_mib


def test_a_broken_job_is_an_error_and_not_a_lack_of_memory(trainer, stock_config):
    job = stock_job(stock_config, 'mmengine', 'classifier', options={'model.backbone.depth': 19})
    with pytest.raises(JobFailed, match='invalid depth 19'):
        trainer.run(job)
