from dataclasses import replace

import pytest

from mmfit.config import dialect_for
from mmfit.core.job import DataFacts, Target
from mmfit.core.tree import Edit
from mmfit.estimation.host_ram import estimate_host, least_host_mib
from tests.estimation.host_jobs import ENGINE, LEGACY, MIB, MILLION, host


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


@pytest.mark.parametrize('config', [LEGACY, ENGINE])
def test_one_huge_file_raises_the_estimate_but_not_the_lower_bound(config):
    def with_largest(size, sample_bytes, images=100_000):
        facts = DataFacts((size,), 1, '', images=images)
        settings = dialect_for(config).settings()
        return estimate_host(config, settings, Target(gpus=8), facts, facts, sample_bytes, MIB, 0)

    small, huge = with_largest((640, 480), MIB), with_largest((12000, 9000), 300 * MIB)
    assert huge.required_mib > small.required_mib + 30_000
    assert 0 < least_host_mib(huge) <= least_host_mib(small)
    assert least_host_mib(with_largest((640, 480), MIB, 10_000_000)) > 2 * least_host_mib(small)
