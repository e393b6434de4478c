"""A job of each generation with data loader workers, and its host RAM."""

from dataclasses import replace

from mmfit.config import dialect_for
from mmfit.core.job import DataFacts, LoadedConfig, Target
from mmfit.estimation.host_ram import estimate_host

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


def host(config, gpus=1, train=FEW, val=FEW, modules=()):
    settings = dialect_for(config).settings()
    return estimate_host(config, settings, Target(gpus=gpus), train, val, MIB, MIB, 0, modules)
