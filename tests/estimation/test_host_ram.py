from dataclasses import replace

import pytest

from mmfit.config import dialect_for
from mmfit.core.job import DataFacts
from mmfit.core.tree import Edit
from tests.estimation.host_jobs import ENGINE, LEGACY, MILLION, host


@pytest.mark.parametrize('config', [LEGACY, ENGINE])
def test_batches_are_ranks_by_workers_by_prefetch_and_the_one_in_use(config):
    estimate = host(config, gpus=4)
    assert estimate.breakdown['batches'] == 4 * (4 * 2 + 1) * 8
    assert estimate.required_mib == sum(estimate.breakdown.values())
    assert host(config, gpus=64).required_mib == host(config, gpus=8).required_mib


def test_workers_copy_annotations_unless_they_are_packed():
    def annotations(config, workers):
        edited = config.edited(dialect_for(config).workers(workers, workers))
        return host(edited, train=MILLION).breakdown['annotations']

    assert annotations(LEGACY, 8) > 6 * annotations(LEGACY, 0)
    assert annotations(ENGINE, 8) <= annotations(ENGINE, 0)
    unpacked = ENGINE.edited([Edit(('train_dataloader', 'dataset', 'serialize_data'), False)])
    assert annotations(unpacked, 8) > 6 * annotations(unpacked, 0)


def test_mmseg_0_keeps_its_predictions_without_pre_eval():
    config = replace(LEGACY, package='mmseg')
    val = DataFacts(((2048, 1024),), 1, '', images=500)
    assert host(config, val=val).breakdown['evaluation'] == 500 * 2 * 8
    assert 'pre_eval' in host(config, val=val).assumptions[-1]
    progressive = config.edited([Edit(('evaluation', 'pre_eval'), True)])
    assert host(progressive, val=val).breakdown['evaluation'] == 0
