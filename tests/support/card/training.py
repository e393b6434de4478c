"""One rank of a job: feed the framework's own runner, and read torch's counters."""

import ast
import contextlib
import copy
import importlib
import itertools
import os
import resource
import runpy
import time
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch.utils.data import DataLoader

from . import datasets, history, mmcv_ops, runtime, values
from .contents import read, write

_MIB = 1 << 20
_PROPOSALS_PER_OBJECT = 12


def _runner(generation):
    return importlib.import_module(f'{__package__}.{generation}_runner')


def import_framework(request):
    mmcv_ops.install()
    _runner(request['generation']).import_package(request['package'])
    importlib.import_module('mmfit.runtime.batches')
    with contextlib.suppress(ImportError):
        importlib.import_module('torch._dynamo')  # the first optimizer would, in every fork


class Meter:
    """Peaks by phase, whoever else resets torch's counters."""

    def __init__(self):
        self.phase = 'start'
        self.peaks = dict.fromkeys(('start', 'train', 'val', 'reserved'), 0)
        self._reset = torch.cuda.reset_peak_memory_stats
        torch.cuda.reset_peak_memory_stats = self.read_and_reset

    def read_and_reset(self, device=None):
        allocated, reserved = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
        for name, peak in ((self.phase, allocated), ('reserved', reserved)):
            self.peaks[name] = max(self.peaks[name], peak / _MIB)
        self._reset(device)

    def enter(self, phase):
        if phase != self.phase:
            self.read_and_reset()
            self.phase = phase


class Feed:
    """Decides how many batches each data loader yields and, for the worst feed, which."""

    def __init__(self, job, worst, meter, recorder):
        self.job, self.worst, self.meter, self.recorder = job, worst, meter, recorder
        self.handed_out = 0
        self._unfinished = []  # closing an iterator would end mmengine's InfiniteSampler for good
        self._real_iter = DataLoader.__iter__
        DataLoader.__iter__ = lambda loader: self._batches(loader)
        DataLoader.__len__ = lambda loader: self._length(loader)

    def _length(self, loader):
        validates = datasets.is_validation(loader.dataset)
        return self.job.val_iterations if validates else self.job.iterations

    def _endless(self, loader):
        while True:
            batch = None
            for batch in self._real_iter(loader):
                yield batch
            if batch is None:
                raise RuntimeError('The data loader yields no batch')

    def _batches(self, loader):
        phase = 'val' if datasets.is_validation(loader.dataset) else 'train'
        if self.worst:
            # Each is used twice running, so that it also meets what it left behind itself.
            repeats = 2 if phase == 'train' else 1
            cycle = itertools.cycle(b for b in self.worst[phase] for _ in range(repeats))
            source = (_fresh(batch.data) for batch in cycle)
        else:
            source = self._endless(loader)
            self._unfinished.append(source)
        for batch in itertools.islice(source, self._length(loader)):
            self.meter.enter(phase if self.handed_out else 'start')
            self.handed_out += phase == 'train'
            if self.recorder:
                self.recorder.drain()
            yield batch


def _fresh(data):
    """Models change their batch in place. Large tensors are shared, as a copy takes long."""
    with mock.patch.object(torch.Tensor, '__deepcopy__', _copy_if_small):
        return copy.deepcopy(data)


def _copy_if_small(tensor, memo):
    return tensor.clone() if tensor.numel() <= values.SMALL else tensor


def _worst_batches(job, cfg, sizes):
    from mmfit.core.job import DataFacts
    from mmfit.runtime.batches import worst_batches

    given = {'image_sizes': [job.image_size], 'objects': job.objects, 'objects_basis': 'bound'}
    found = {}
    for phase, size in sizes.items():
        fields = {'source': '', **job.facts.get(phase, given)}
        fields['image_sizes'] = tuple(map(tuple, fields['image_sizes']))
        facts = DataFacts(**fields)
        found[phase] = worst_batches(cfg, job.package, job.generation, phase, facts, size)
    job.iterations = max(job.iterations, 2 * len(found['train']))
    job.val_iterations = max(job.val_iterations, len(found.get('val', ())))
    return found


def _without_weights(node):
    if isinstance(node, dict):
        for key, value in list(node.items()):
            if key == 'pretrained' or (key == 'init_cfg' and 'Pretrained' in str(value)):
                node[key] = False if value is True else None
            else:
                _without_weights(value)
    elif isinstance(node, (list, tuple)):
        for item in node:
            _without_weights(item)


def _propose_like_a_trained_rpn(model, job):
    """Noise rarely hits an object, yet the number of hits sizes a mask head's batch."""
    head = getattr(model, 'roi_head', None)
    if head is None or not job.values:
        return
    name = 'loss' if job.generation == 'mmengine' else 'forward_train'
    original = getattr(head, name)

    def with_hits(features, *args, **kwargs):
        if job.generation == 'mmengine':
            pairs = [(p.bboxes, s.gt_instances.bboxes) for p, s in zip(*args[:2])]
        else:
            pairs = zip(*args[1:3])
        for proposals, objects in pairs:
            proposals, objects = (getattr(each, 'tensor', each) for each in (proposals, objects))
            wanted = len(proposals) // 2
            if job.feed == 'ordinary':
                wanted = min(wanted, _PROPOSALS_PER_OBJECT * len(objects))
            if len(objects) and wanted:
                write(proposals[:wanted, :4], read(objects)[torch.arange(wanted) % len(objects)])
        return original(features, *args, **kwargs)

    # Sparse R-CNN's proposals are weights, and its matcher takes one for each object anyway.
    if 'Sparse' not in type(head).__name__:
        setattr(head, name, with_hits)


def _join_ranks(job):
    os.environ.update(RANK=str(job.rank), LOCAL_RANK=str(job.rank), WORLD_SIZE=str(job.ranks))
    os.environ['GLOO_SOCKET_IFNAME'] = 'lo'
    meeting = f'file://{job.exchange}/rendezvous'
    torch.distributed.init_process_group('gloo', meeting, rank=job.rank, world_size=job.ranks)


def answer(request, rank):
    from mmfit.runtime.batches import largest_augments

    job = SimpleNamespace(**request, rank=rank)
    job.options = ast.literal_eval(job.options)  # JSON would have lost its tuples
    runner = _runner(job.generation)
    runtime.resize(job.mib)
    runtime.set_capability(*job.capability)
    job.device = rank if job.ranks > 1 else job.gpu_id
    torch.cuda.set_device(job.device)
    if job.ranks > 1:
        _join_ranks(job)

    cfg = runner.load(job)
    cfg.load_from = None
    _without_weights(cfg.model)
    sizes = runner.batch_sizes(cfg, job)
    worst = _worst_batches(job, cfg, sizes) if job.feed == 'worst' else {}
    counts = {'train': job.iterations, 'val': job.val_iterations}
    lengths = {phase: size * job.ranks * counts[phase] for phase, size in sizes.items()}
    runner.shorten(cfg, job, lengths)

    if job.values:
        values.most_computed = job.most_computed
        values.install()
    recorder = history.Recorder() if job.history and not rank else None
    meter, notes, out_of_memory = Meter(), {}, ''
    feed = Feed(job, worst, meter, recorder)
    with contextlib.ExitStack() as stack:

        def prepare(model):
            _propose_like_a_trained_rpn(model, job)
            if worst:
                stack.enter_context(largest_augments(model))

        if job.around:
            file, _, name = job.around.rpartition(':')
            stack.enter_context(runpy.run_path(file)[name](notes))
        try:
            runner.train(cfg, job, prepare)
        except torch.cuda.OutOfMemoryError as error:
            print(error)
            out_of_memory = meter.phase
        meter.read_and_reset()
    if recorder:
        with open(job.history, 'wb') as file:
            np.save(file, recorder.finish())
    return {
        **{f'{name}_mib': round(peak, 2) for name, peak in meter.peaks.items()},
        'out_of_memory': out_of_memory,
        'iterations': feed.handed_out,
        'too_large': values.too_large,
        'failed': values.failed,
        'cpu_seconds': time.process_time(),
        'host_mib': resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        'notes': notes,
    }
