"""Run configs through the frameworks' own schedulers and optimizer hooks, on a one-weight model.

Usage: schedule_runs.py GENERATION JOBS.pickle RESULTS.json. Each job is (tree, gpus, images), and
its result is [samples seen, lr] at the start and at each update.
"""

import json
import logging
import pickle
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import torch

QUIET = logging.getLogger('quiet')
QUIET.disabled = True


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.samples = 0

    def train_step(self, samples, optimizer):
        if not self.samples:
            optimizer.note()
        self.samples += samples
        return dict(loss=self.weight * 1, num_samples=samples)


class Loader(list):
    sampler = None


class Recorder(torch.optim.Optimizer):
    """Sets itself up without torch's constructor, which spends seconds on importing a compiler."""

    def __init__(self, model, lr):
        self.model, self.updates = model, []
        self.param_groups = [dict(params=[model.weight], lr=lr)]
        self.defaults = dict(lr=lr)

    def step(self):
        self.note()

    def note(self):
        self.updates.append((self.model.samples, self.param_groups[0]['lr']))

    def zero_grad(self):
        self.model.weight.grad = None


def run_mmengine(tree, gpus, images):
    from mmengine.optim import OptimWrapper
    from mmengine.runner import BaseLoop, Runner

    class Loop(BaseLoop):
        def run(self):
            raise NotImplementedError

    model = Model()
    optimizer = Recorder(model, tree['optim_wrapper']['optimizer']['lr'])
    wrapper = OptimWrapper(optimizer, tree['optim_wrapper'].get('accumulative_counts', 1))
    samples = gpus * tree['train_dataloader']['batch_size']
    epoch = images // samples
    loop = tree['train_cfg']
    runner = SimpleNamespace(
        logger=QUIET,
        world_size=gpus,
        param_schedulers=None,
        _train_dataloader=tree['train_dataloader'],
        _train_loop=Loop(None, []),
        train_dataloader=range(epoch),
        max_epochs=loop.get('max_epochs', 1),
        max_iters=loop.get('max_iters') or loop['max_epochs'] * epoch,
    )
    Runner.scale_lr(runner, wrapper, tree.get('auto_scale_lr'))
    schedulers = Runner._build_param_scheduler(runner, tree['param_scheduler'], wrapper)
    wrapper.initialize_count_status(model, 0, runner.max_iters)
    for done in range(1, runner.max_iters + 1):
        wrapper.update_params(model.train_step(samples, optimizer)['loss'])
        for scheduler in schedulers:
            if not scheduler.by_epoch or ('max_epochs' in loop and done % epoch == 0):
                scheduler.step()
    return optimizer.updates


def run_mmcv1(tree, gpus, images):
    import mmcv
    from mmcv.runner import build_runner

    time.sleep = lambda seconds: None  # the runners pause after every epoch
    cfg = mmcv.Config(tree)
    model = Model()
    samples = gpus * cfg.data.samples_per_gpu
    lr = cfg.optimizer.lr
    if cfg.get('auto_scale_lr', {}).get('enable'):
        lr *= samples / cfg.auto_scale_lr.base_batch_size
    optimizer = Recorder(model, lr)
    arguments = dict(model=model, optimizer=optimizer, logger=QUIET, meta={})
    runner = build_runner(cfg.runner, default_args=arguments)
    runner.register_training_hooks(cfg.lr_config, cfg.optimizer_config)
    runner.run([Loader([samples] * (images // samples))], [('train', 1)])
    return optimizer.updates


if __name__ == '__main__':
    warnings.simplefilter('ignore')
    generation, jobs, results = sys.argv[1:]
    run = run_mmcv1 if generation == 'mmcv1' else run_mmengine
    Path(results).write_text(
        json.dumps([run(*job) for job in pickle.loads(Path(jobs).read_bytes())])
    )
