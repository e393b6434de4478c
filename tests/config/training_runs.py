"""Train configs with a package's own tools/train.py, in a real stack, and record what happened.

Usage: training_runs.py PACKAGE JOBS.json. A job is {config, work_dir, ranks, arguments}, and each
rank leaves WORK_DIR/rank<N>.json. Jobs are forked, so the package is imported only once.
"""

import importlib.util
import json
import multiprocessing
import os
import runpy
import sys
import time
from pathlib import Path

import mmcv
import torch
import torch.utils.checkpoint

MMCV1 = mmcv.__version__.startswith('1.')
TIMEOUT_SECONDS = 300


def watch(record):
    """Observe the run from torch's side, so that nothing depends on what the config claims."""

    def count_samples(module, inputs):
        if getattr(module, 'in_channels', None) == 3 and isinstance(module, torch.nn.Conv2d):
            if torch.is_grad_enabled():
                record['samples'] += len(inputs[0])
            elif record['samples'] not in record['validated_at']:
                record['validated_at'].append(record['samples'])

    def weights(optimizer):
        return [p.flatten().tolist() for group in optimizer.param_groups for p in group['params']]

    steps = {kind: kind.step for kind in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)}
    recompute = torch.utils.checkpoint.CheckpointFunction.backward

    def recorded_step(self, *args, **kwargs):
        record.setdefault('initial', weights(self))
        record['updates'].append((record['samples'], self.param_groups[0]['lr']))
        result = steps[type(self)](self, *args, **kwargs)
        record['final'] = weights(self)
        record['has_gradient'] = [
            p.grad is not None for g in self.param_groups for p in g['params']
        ]
        record['trainable'] = [p.requires_grad for g in self.param_groups for p in g['params']]
        return result

    def counted_recompute(*args):
        record['recomputed'] += 1
        return recompute(*args)

    torch.nn.modules.module.register_module_forward_pre_hook(count_samples)
    for kind in steps:
        kind.step = recorded_step
    torch.utils.checkpoint.CheckpointFunction.backward = staticmethod(counted_recompute)
    if MMCV1:
        # A CPU has no half convolutions. The hook is still built and steps, but in float32.
        hooks = sys.modules['mmcv.runner.hooks.optimizer']
        hooks.wrap_fp16_model = lambda model: record.update(half=True)


def distribute_on_cpu(package, rank, ranks, work_dir):
    """Real DDP over gloo. The frameworks only lack a way to ask for it without a GPU."""
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    os.environ['GLOO_SOCKET_IFNAME'] = 'lo'
    store = Path(work_dir, 'store').as_uri()
    torch.distributed.init_process_group('gloo', store, rank=rank, world_size=ranks)
    ddp = torch.nn.parallel.DistributedDataParallel
    construct = ddp.__init__
    ddp.__init__ = lambda self, module, device_ids=None, **rest: construct(self, module, **rest)
    if not MMCV1:
        return
    from mmcv.parallel import MMDistributedDataParallel, scatter_kwargs

    class OnCpu(MMDistributedDataParallel):
        def train_step(self, *inputs):
            return super().train_step(*scatter_kwargs(inputs, {}, [-1])[0][0])

    mmcv.runner.init_dist = lambda *args, **kwargs: None
    wrapper = 'wrap_distributed_model' if package == 'mmcls' else 'build_ddp'
    api = sys.modules[f'{package}.apis.train']
    setattr(api, wrapper, lambda model, device, **rest: OnCpu(model, **rest))
    for name, module in list(sys.modules.items()):
        if name.startswith(package) and hasattr(module, 'sync_random_seed'):
            module.sync_random_seed = lambda seed=None, device=None: seed


def train(package, job, rank):
    record = dict(samples=0, updates=[], validated_at=[], recomputed=0, half=False)
    watch(record)
    arguments = [job['config'], '--work-dir', job['work_dir'], *job['arguments']]
    if MMCV1:
        arguments += ['--seed', '0']
        time.sleep = lambda seconds: None  # its runners pause after every epoch
    if job['ranks'] > 1:
        distribute_on_cpu(package, rank, job['ranks'], job['work_dir'])
        arguments += ['--launcher', 'pytorch', *['--no-validate'] * MMCV1]
    script = Path(sys.modules[package].__file__).parent / '.mim' / 'tools' / 'train.py'
    sys.argv = [str(script), *arguments]
    runpy.run_path(str(script), run_name='__main__')
    Path(job['work_dir'], f'rank{rank}.json').write_text(json.dumps(record))


def main(package, jobs):
    torch.set_num_threads(1)
    for part in ('models', 'datasets', *(['apis'] if MMCV1 else ['engine', 'evaluation'])):
        if importlib.util.find_spec(f'{package}.{part}'):
            importlib.import_module(f'{package}.{part}')
    torch.save(dict(unused=torch.ones(1)), 'pretrained.pth')
    fork = multiprocessing.get_context('fork')
    for job in json.loads(Path(jobs).read_text()):
        os.makedirs(job['work_dir'])
        ranks = [fork.Process(target=train, args=(package, job, n)) for n in range(job['ranks'])]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(TIMEOUT_SECONDS)
            process.kill()
        if any(process.exitcode != 0 for process in ranks):
            sys.exit(f'{job["config"]} did not train')


if __name__ == '__main__':
    main(*sys.argv[1:])
