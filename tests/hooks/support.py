"""What the tests of the hook in real runners share: a scripted GPU, a log and a second rank."""

import atexit
import contextlib
import copy
import datetime
import gc
import logging
import multiprocessing
import os
import pickle
import re
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from mmfit.core.job import Card
from mmfit.stacks import Workers

WORKERS = Workers(install=False)  # warm for all tests in a stack
atexit.register(WORKERS.close)
HANG_SECONDS = 180


@pytest.fixture(autouse=True)
def hook_environment(in_tmp_path, monkeypatch, generation):
    """Applies to every test of a module that imports it."""
    monkeypatch.setenv('TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD', '1')  # mmengine's hold objects
    for place in ('mmfit.hooks.check.Workers', 'mmfit.stacks.Workers'):
        monkeypatch.setattr(place, lambda *_, **__: contextlib.nullcontext(WORKERS))
    for module in ('memory', 'monitor'):
        monkeypatch.setattr(f'mmfit.hooks.{module}.cgroup_limit', lambda: None)
    if generation == 'mmcv1':  # its runners pause after every epoch
        for module in ('epoch_based_runner', 'iter_based_runner'):
            monkeypatch.setattr(f'mmcv.runner.{module}.time', mock.Mock())
        # It passes an argument that recent versions of yapf refuse.
        monkeypatch.setattr('mmcv.utils.config.FormatCode', lambda text, **_: (text, False))
    torch.set_num_threads(1)
    gc.freeze()  # or each collection walks through all that has been imported


def write_images(folder, count, size):
    """A folder per class, each with noise images."""
    noise = np.random.RandomState(0)
    for index in range(count):
        path = Path(folder) / f'class{index % 2}' / f'{index}.png'
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise.randint(256, size=(size, size, 3), dtype=np.uint8)).save(path)
    return str(Path(folder).absolute())


def weights(model):
    return copy.deepcopy(getattr(model, 'module', model).state_dict())


def assert_identical(first, second):
    assert first.keys() == second.keys()
    differing = [name for name in first if not torch.equal(first[name], second[name])]
    assert not differing, differing


def raises(kind, words):
    return pytest.raises(kind, match=re.escape(words))


class Log(logging.Handler):
    def __init__(self, logger):
        super().__init__()
        self.lines = []
        logger.handlers = [self]

    def emit(self, record):
        self.lines.append(self.format(record))

    def __str__(self):
        return '\n'.join(self.lines)

    def assert_no_fault(self):
        assert 'mmfit could not' not in str(self) and 'Traceback' not in str(self), str(self)


def greedy(phase):
    """On the card: inside, that phase asks for far too much, which no estimate can foresee."""

    def take(module, inputs):
        if type(module).__name__ == 'ResNet' and module.training == (phase == 'training'):
            torch.empty(1 << 40, dtype=torch.uint8, device='cuda')

    return torch.nn.modules.module.register_module_forward_pre_hook(take)


class ScriptedGpu:
    """Stands in for CUDA's counters: each image that passes the backbone takes a set amount.

    For tests that compare weights or fork ranks. The others run on the simulated card.
    """

    def __init__(self, free, train=100, val=10, floor=50):
        self.free, self.train, self.val, self.floor = free, train, val, floor
        self.peak = floor
        self.passes = []
        self.last_reset = 0  # in passes
        self._ballast = 0

    def card(self):
        return Card('Scripted', 100_000, (7, 5))

    def capacity(self):
        return self.free

    def read(self):
        return self.floor, self.peak

    def start_afresh(self):
        self.peak, self.last_reset = self.floor, len(self.passes)

    def occupy(self, mib):
        self._ballast = mib
        return Ballast(self)

    def _passed(self, module, inputs, output):
        if type(module).__name__ != 'ResNet':
            return
        self.passes.append((module.training, tuple(inputs[0].shape)))
        each = self.train if module.training else self.val
        need = self.floor + self._ballast + len(inputs[0]) * each
        if need > self.free:
            raise RuntimeError('CUDA out of memory. Tried to allocate 20.00 MiB')
        self.peak = max(self.peak, need)

    @contextlib.contextmanager
    def installed(self):
        handle = torch.nn.modules.module.register_module_forward_hook(self._passed)
        for_hook, for_script = (
            mock.patch(f'mmfit.hooks.{module}.memory_of', lambda model: self)
            for module in ('monitor', 'memory')
        )
        with handle, for_hook, for_script:
            yield self


class Ballast:
    def __init__(self, gpu):
        self._gpu = gpu

    def __del__(self):
        self._gpu._ballast = 0


def on_two_ranks(work, timeout_seconds=HANG_SECONDS):
    """What `work(rank)` returned or raised on each. Rank 0 is this process, for its warm worker."""
    store = Path(f'store{time.monotonic_ns()}').absolute()
    context = multiprocessing.get_context('fork')
    receiver, sender = context.Pipe(duplex=False)

    def run(rank):
        timeout = datetime.timedelta(seconds=timeout_seconds)
        with mock.patch.dict(os.environ, LOCAL_RANK=str(rank)):
            torch.distributed.init_process_group(
                'gloo', init_method=store.as_uri(), rank=rank, world_size=2, timeout=timeout
            )
            try:
                return work(rank)
            except Exception as error:
                return f'{type(error).__name__}: {error}'
            finally:
                torch.distributed.destroy_process_group()

    def other_rank():
        # Pickled by hand: send() would share tensors through a process that is about to end.
        sender.send_bytes(pickle.dumps(run(1)))

    # An earlier process group, if collected in the child, would wait for threads it lacks.
    gc.freeze()
    other = context.Process(target=other_rank)
    other.start()
    try:
        mine = run(0)
        assert receiver.poll(HANG_SECONDS), 'rank 1 hangs'
        return mine, receiver.recv()
    finally:
        other.kill()
        other.join()
