"""What MMFitHook adds to a training iteration. The target is under 1%.

    python tools/benchmarks/hook_overhead.py [--ranks 2] [--iteration-ms 100]

A real mmengine Runner trains a one-layer model, and the time inside the hook's callbacks is
summed. On a GPU that includes the counter calls; on a CPU, readings are constants.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable

import torch
from mmengine.model import BaseModel
from mmengine.runner import Runner

from mmfit.hooks import MMFitHook, monitor

TARGET = 0.01


class Model(BaseModel):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def forward(self, inputs: torch.Tensor, mode: str = 'loss') -> dict[str, torch.Tensor]:
        return {'loss': self.layer(inputs).square().mean()}


class Readings:
    """A peak that moves in every iteration, which is the watcher's longest path."""

    calls = 0

    def read(self) -> tuple[float, float]:
        self.calls += 1
        return 1000, 4000 + self.calls % 2

    def capacity(self) -> int:
        return 16_000


def run_rank(rank: int, arguments: argparse.Namespace, folder: str) -> None:
    on_gpu = torch.cuda.is_available()
    distributed: dict[str, Any] = {}
    if not on_gpu:
        monitor.memory_of = lambda model: Readings()
    if arguments.ranks > 1:
        os.environ['LOCAL_RANK'] = str(rank)
        if on_gpu:
            torch.cuda.set_device(rank)
        store = Path(folder, 'store').as_uri()
        torch.distributed.init_process_group(
            'nccl' if on_gpu else 'gloo', store, rank=rank, world_size=arguments.ranks
        )
        wrapper = {'device_ids': [rank] if on_gpu else None}
        distributed = {'launcher': 'pytorch', 'cfg': {'model_wrapper_cfg': wrapper}}

    hook, spent = MMFitHook(), [0.0]
    clock = time.perf_counter if on_gpu else time.process_time

    def timed(callback: Callable[..., None]) -> Callable[..., None]:
        def call(*args: Any, **kwargs: Any) -> None:
            start = clock()
            callback(*args, **kwargs)
            spent[0] += clock() - start

        return call

    for stage in ('before_train_iter', 'after_train_iter'):
        setattr(hook, stage, timed(getattr(hook, stage)))
    Runner(
        Model(),
        folder,
        train_dataloader={
            'dataset': [{'inputs': torch.ones(4)}] * 8,
            'sampler': {'type': 'InfiniteSampler'},
            'collate_fn': {'type': 'default_collate'},
        },
        train_cfg={'by_epoch': False, 'max_iters': arguments.iterations},
        optim_wrapper={'optimizer': {'type': 'SGD', 'lr': 0.01}},
        default_hooks={'checkpoint': None, 'mmfit': hook},
        log_level='ERROR',
        **distributed,
    ).train()
    if rank == 0:
        seconds = spent[0] / arguments.iterations
        share = seconds / (arguments.iteration_ms / 1000)
        print(
            f'{seconds * 1e6:.0f} microseconds per iteration on {arguments.ranks} rank(s), '
            f'{"with" if on_gpu else "without"} CUDA counters: {share:.3%} of a '
            f'{arguments.iteration_ms:g} ms iteration'
        )
        sys.exit(int(share >= TARGET))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--ranks', type=int, default=1)
    parser.add_argument('--iterations', type=int, default=2000)
    parser.add_argument('--iteration-ms', type=float, default=100, help='to compare the cost with')
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.ranks == 1:
            run_rank(0, arguments, folder)
        else:
            torch.multiprocessing.spawn(run_rank, (arguments, folder), arguments.ranks)


if __name__ == '__main__':
    main()
