"""Runs in a training stack for host_memory.py: builds a config's real loaders and drains them.

    drain_loaders.py PACKAGE CONFIG OVERRIDES_AS_A_LITERAL TRAIN_BATCHES

It imports the models as training would, but builds none, since they live on the GPU.
"""

import ast
import copy
import importlib
import itertools
import multiprocessing
import sys
import time

import psutil

VAL_BATCHES = 12
EARLIER_EPOCHS = 2  # that persistent workers have lived through


def engine_loaders(package, file, overrides):
    from mmengine import Config, init_default_scope
    from mmengine.runner import Runner

    cfg = Config.fromfile(file)
    cfg.merge_from_dict(overrides)
    init_default_scope(package)
    multiprocessing.set_start_method(cfg.env_cfg.mp_cfg.mp_start_method, force=True)
    yield Runner.build_dataloader(cfg.train_dataloader, seed=0)
    yield Runner.build_dataloader(cfg.val_dataloader, seed=0)


def legacy_loaders(package, file, overrides):
    from mmcv import Config

    cfg = Config.fromfile(file)
    cfg.merge_from_dict(overrides)
    multiprocessing.set_start_method(cfg.get('mp_start_method', 'fork'), force=True)
    datasets = importlib.import_module(f'{package}.datasets')
    batch, workers = cfg.data.samples_per_gpu, cfg.data.workers_per_gpu
    train = datasets.build_dataset(cfg.data.train)
    yield datasets.build_dataloader(train, batch, workers, dist=False, seed=0)
    val = datasets.build_dataset(cfg.data.val, {'test_mode': True})
    val_batch = batch if package == 'mmcls' else 1
    yield datasets.build_dataloader(val, val_batch, workers, dist=False, shuffle=False)


class Skimmer:
    """Stands in for a pipeline early in the epoch: touches the annotations, and loads no pixels.

    A worker copies each page of an mmcv 1.x dataset that it touches, so its memory is only
    typical once it has seen its share of an epoch.
    """

    def __init__(self, pipeline):
        self.pipeline = pipeline
        self.with_masks = 'with_mask=True' in repr(pipeline)
        self.skimming = multiprocessing.RawValue('b', True)

    def __call__(self, sample):
        if not self.skimming.value:
            return self.pipeline(sample)
        if self.with_masks:
            copy.deepcopy(sample['ann_info']['masks'])
        return 'skimmed'


def start_late_in_the_epoch(loader, batches_left):
    skipped = len(loader) - batches_left - 5 * loader.num_workers
    dataset = getattr(loader.dataset, 'dataset', loader.dataset)
    skimmer = dataset.pipeline = Skimmer(dataset.pipeline)
    collate = loader.collate_fn
    loader.collate_fn = lambda batch: None if 'skimmed' in batch else collate(batch)
    for _ in range(EARLIER_EPOCHS if loader.persistent_workers else 0):
        list(loader)
    batches = iter(loader)
    for _ in range(skipped):
        next(batches)
    skimmer.skimming.value = False
    for _ in range(2 * loader.num_workers):
        next(batches)
    return batches


def wait_for_full_queues():
    """A GPU is slower than the loader, so in training the prefetch queues stay full."""
    before = None
    while True:
        time.sleep(1.5)
        spent = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        if before is not None and spent - before < 0.05:
            return
        before = spent


def main(package, file, overrides, train_batches):
    importlib.import_module(f'{package}.models')
    importlib.import_module(f'{package}.apis')
    import mmcv

    build = legacy_loaders if mmcv.__version__.startswith('1.') else engine_loaders
    loaders = list(build(package, file, ast.literal_eval(overrides)))
    for loader, count in zip(loaders, (int(train_batches), VAL_BATCHES)):
        ages = build is legacy_loaders and package != 'mmseg' and loader is loaders[0]
        batches = start_late_in_the_epoch(loader, count) if ages else iter(loader)
        for _batch in itertools.islice(batches, count):
            pass
        wait_for_full_queues()
        # An epoch ends with empty queues; an endless sampler's are full during validation.
        if type(loader.sampler).__name__ != 'InfiniteSampler' and package != 'mmseg':
            if loader.persistent_workers:
                for _ in range(batches._tasks_outstanding):
                    batches._sampler_iter = iter(())
                    next(batches, None)
            del batches


if __name__ == '__main__':
    main(*sys.argv[1:])
