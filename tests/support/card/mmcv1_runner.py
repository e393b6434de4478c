"""Train as tools/train.py does with mmcv 1.x, for a short time and with nothing downloaded."""

import importlib
import os
import time
from types import SimpleNamespace

import numpy as np
import torch

from . import datasets

_ENTRY_POINTS = {
    'mmdet': ('build_detector', 'train_detector'),
    'mmseg': ('build_segmentor', 'train_segmentor'),
    'mmcls': ('build_classifier', 'train_model'),
}


def import_package(package):
    for old in (int, float, bool):
        vars(np).setdefault(old.__name__, old)
    for part in ('apis', 'models', 'datasets'):
        importlib.import_module(f'{package}.{part}')
    from mmcv.parallel import MMDistributedDataParallel, _functions
    from mmcv.runner import epoch_based_runner, iter_based_runner

    if torch.__version__ >= (2, 1):
        get_stream = torch.nn.parallel._functions._get_stream
        _functions._get_stream = lambda index: get_stream(torch.device('cuda', index))
        MMDistributedDataParallel._use_replicated_tensor_module = False
    sleepless = SimpleNamespace(**{**vars(time), 'sleep': lambda seconds: None})
    epoch_based_runner.time = iter_based_runner.time = sleepless


def load(job):
    from mmcv import Config

    cfg = Config.fromfile(job.config)
    cfg.merge_from_dict(job.options)
    return cfg


def batch_sizes(cfg, job):
    usual = cfg.data.get('samples_per_gpu', 2)
    sizes = {'train': cfg.data.get('train_dataloader', {}).get('samples_per_gpu', usual)}
    if job.val_iterations and cfg.data.get('val'):
        usual = usual if job.package == 'mmcls' else cfg.data.val.get('samples_per_gpu', 1)
        sizes['val'] = cfg.data.get('val_dataloader', {}).get('samples_per_gpu', usual)
    return sizes


def shorten(cfg, job, lengths):
    names = datasets.class_names(cfg.model)
    for phase, length in lengths.items():
        cfg.data[phase] = datasets.substitute(cfg.data[phase], job, phase, length, names)
    job.validates = 'val' in lengths
    cfg.data.workers_per_gpu = 0
    for loader in (cfg.data, *(cfg.data.get(f'{phase}_dataloader', {}) for phase in lengths)):
        for key, off in (('workers_per_gpu', 0), ('persistent_workers', False)):
            if key in loader or (loader is cfg.data and job.package != 'mmdet'):
                loader[key] = off
    by_iteration = cfg.get('runner', {}).get('type') == 'IterBasedRunner'
    if by_iteration:
        cfg.runner.max_iters = job.epochs * job.iterations
    else:
        cfg.runner = {**cfg.get('runner', {'type': 'EpochBasedRunner'}), 'max_epochs': job.epochs}
    cfg.evaluation = {'interval': job.iterations if by_iteration else 1}
    cfg.checkpoint_config = cfg.resume_from = None
    cfg.log_config = {**cfg.log_config, 'hooks': [{'type': 'TextLoggerHook'}]}
    cfg.work_dir = os.path.join(job.folder, 'work_dir')
    cfg.gpu_ids = list(range(job.ranks)) if job.ranks > 1 else [job.gpu_id]
    cfg.device, cfg.seed = 'cuda', job.seed


def train(cfg, job, prepare):
    from mmcv.cnn.utils import revert_sync_batchnorm

    apis, models, data = (
        importlib.import_module(f'{job.package}.{part}') for part in ('apis', 'models', 'datasets')
    )
    build, run = _ENTRY_POINTS[job.package]
    os.makedirs(cfg.work_dir, exist_ok=True)
    apis.set_random_seed(job.seed)
    torch.backends.cudnn.benchmark = bool(cfg.get('cudnn_benchmark'))
    outside = {key: cfg[key] for key in ('train_cfg', 'test_cfg') if cfg.get(key)}
    model = getattr(models, build)(cfg.model, **outside)
    model.init_weights()
    if job.package == 'mmseg' and job.ranks == 1:
        model = revert_sync_batchnorm(model)
    dataset = data.build_dataset(cfg.data.train)
    model.CLASSES = dataset.CLASSES
    # The metrics work on the CPU, and slowly.
    generated = data.CocoDataset if job.package == 'mmdet' else data.CustomDataset
    generated.evaluate = lambda *args, **kwargs: {}
    if job.package == 'mmseg':
        generated.pre_eval = lambda self, maps, indices: [None] * len(maps)
    # The ranks share a seed. DDP's broadcast would turn the biases into noise, along with the large
    # weights in their bucket, and every score of a dense head would then pass its threshold.
    torch.nn.parallel.distributed._sync_module_states = lambda *args, **kwargs: None
    prepare(model)
    options = {'distributed': job.ranks > 1, 'validate': job.validates, 'meta': {}}
    getattr(apis, run)(model, [dataset], cfg, timestamp='job', **options)
