from dataclasses import replace

import pytest

from mmfit.config import dialect_for
from mmfit.core.job import DataFacts, LoadedConfig, Target
from mmfit.core.tree import Edit
from mmfit.estimation.host_ram import estimate_host
from mmfit.levers.base import Situation, Unavailable
from mmfit.levers.workers import LEVER

MIB = 2**20
FEW = DataFacts(((64, 64),), 1, '', images=10)
MILLION = replace(FEW, images=1_000_000)
DATASET = {'type': 'Mine', 'pipeline': []}
LEGACY = LoadedConfig(
    {'data': {'samples_per_gpu': 8, 'workers_per_gpu': 4, 'train': DATASET, 'val': DATASET}},
    'mmcls',
    'mmcv1',
)
LOADER = {'batch_size': 8, 'num_workers': 4, 'persistent_workers': True, 'dataset': DATASET}
ENGINE = LoadedConfig(
    {'train_dataloader': LOADER, 'val_dataloader': {**LOADER, 'num_workers': 2}, 'val_cfg': {}},
    'mmpretrain',
    'mmengine',
)


def host(config, gpus=1, train=FEW, val=FEW):
    settings = dialect_for(config).settings()
    return estimate_host(config, settings, Target(gpus=gpus), train, val, MIB, MIB, 0)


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


def lever_options(config, forced=False):
    return LEVER.options(Situation(config, None, None, forced))


@pytest.mark.parametrize('config', [LEGACY, ENGINE, replace(LEGACY, package='mmdet')])
def test_each_step_of_the_lever_saves_memory_and_the_last_leaves_no_workers(config):
    fitted = [config.edited(option.change.edits) for option in lever_options(config)]
    settings = [dialect_for(each).settings() for each in fitted]
    assert [each.train_workers for each in settings] == [3, 2, 1, 0]
    assert (settings[-1].val_workers, settings[-1].persistent_workers) == (0, False)
    needs = [host(each, train=MILLION).required_mib for each in (config, *fitted)]
    assert needs == sorted(needs, reverse=True)
    assert needs[-1] < needs[0]
    with pytest.raises(Unavailable):
        lever_options(fitted[-1])


def test_the_lever_never_adds_workers_and_halves_them_when_forced():
    mildest = dialect_for(ENGINE.edited(lever_options(ENGINE)[0].change.edits)).settings()
    assert (mildest.train_workers, mildest.val_workers) == (3, 2)
    forced = ENGINE.edited(lever_options(ENGINE, forced=True)[0].change.edits)
    assert dialect_for(forced).settings().train_workers == 2
