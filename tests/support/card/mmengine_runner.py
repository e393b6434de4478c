"""Train as tools/train.py does with mmengine, for a short time and with nothing downloaded."""

import importlib
import os
import time
from types import SimpleNamespace

from . import datasets


def import_package(package):
    from yapf.yapflib import yapf_api

    # The runner formats its config three times, at a second each.
    yapf_api.FormatCode = lambda text, **style: (text, False)
    importlib.import_module(f'{package}.utils').register_all_modules(init_default_scope=False)
    importlib.import_module('mmengine.runner.runner').collect_env = dict
    sleepless = SimpleNamespace(**{**vars(time), 'sleep': lambda seconds: None})
    importlib.import_module('mmengine.runner.loops').time = sleepless


def load(job):
    from mmengine import Config, init_default_scope

    cfg = Config.fromfile(job.config)
    cfg.merge_from_dict(job.options)
    init_default_scope(cfg.get('default_scope') or job.package)
    return cfg


def batch_sizes(cfg, job):
    phases = ['train', 'val'] if job.val_iterations and cfg.get('val_dataloader') else ['train']
    return {phase: cfg[f'{phase}_dataloader'].get('batch_size', 1) for phase in phases}


def shorten(cfg, job, lengths):
    names = datasets.class_names(cfg.model)
    for phase, length in lengths.items():
        loader = cfg[f'{phase}_dataloader']
        loader.dataset = datasets.substitute(loader.dataset, job, phase, length, names)
        loader.update(num_workers=0, persistent_workers=False, pin_memory=False)
        loader.pop('prefetch_factor', None)
        if job.package == 'mmpretrain':
            loader.setdefault('collate_fn', {'type': 'default_collate'})
    if 'val' not in lengths:
        cfg.val_dataloader = cfg.val_cfg = cfg.val_evaluator = None
    elif job.package == 'mmdet':
        cfg.val_evaluator = _idle_metric()
    cfg.test_dataloader = cfg.test_cfg = cfg.test_evaluator = None
    cfg.setdefault('default_hooks', {}).update(checkpoint=None)
    cfg.work_dir = os.path.join(job.folder, 'work_dir')
    cfg.launcher = 'pytorch' if job.ranks > 1 else 'none'
    cfg.randomness = {'seed': job.seed}


def _idle_metric():
    """Detection metrics work on the CPU, and slowly."""
    from mmengine.evaluator import BaseMetric
    from mmengine.registry import METRICS

    @METRICS.register_module()
    class IdleMetric(BaseMetric):
        default_prefix = 'idle'

        def process(self, batch, samples):
            self.results += [0] * len(samples)

        def compute_metrics(self, results):
            return {'samples': len(results)}

    return {'type': 'IdleMetric'}


def train(cfg, job, prepare):
    from mmengine.hooks import Hook
    from mmengine.model import is_model_wrapper
    from mmengine.registry import RUNNERS
    from mmengine.runner import FlexibleRunner, IterBasedTrainLoop, Runner

    class EndEarly(Hook):
        """The schedulers are built by now, so they keep the config's own length."""

        def before_train(self, runner):
            if is_flexible:  # it builds its model late
                prepare(runner.model.module)
            loop = runner.train_loop
            by_iteration = isinstance(loop, IterBasedTrainLoop)
            loop._max_iters = job.epochs * job.iterations
            loop._max_epochs = 1 if by_iteration else job.epochs
            loop.val_begin = 1
            loop.val_interval = job.iterations if by_iteration else 1
            loop.dynamic_milestones, loop.dynamic_intervals = [0], [loop.val_interval]

    runner = RUNNERS.build(cfg) if 'runner_type' in cfg else Runner.from_cfg(cfg)
    is_flexible = isinstance(runner, FlexibleRunner)
    runner.register_hook(EndEarly(), 'HIGHEST')
    if not is_flexible:
        prepare(runner.model.module if is_model_wrapper(runner.model) else runner.model)
    runner.train()
