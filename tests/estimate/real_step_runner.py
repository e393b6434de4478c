"""Print each config's peak from a hollow step, and from the same ledger over a real CPU step."""

import json
import sys
from itertools import accumulate
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from mmfit.core.job import DataFacts, Settings
from mmfit.core.tree import decode_object
from mmfit.worker.framework import activate
from mmfit.worker.hollow.ledger import Ledger
from mmfit.worker.hollow.op_effects import Platform
from mmfit.worker.steps import mmcv1
from mmfit.worker.steps.building import build_model
from mmfit.worker.steps.observer import Observer
from mmfit.worker.steps.recording import Job, record_training


class RealMode(TorchDispatchMode):
    def __init__(self, platform):
        super().__init__()
        self.ledger, self.platform = Ledger(), platform
        self.seconds = self.checkpointed_calls = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        for tensor in tree_flatten(result)[0]:
            if isinstance(tensor, torch.Tensor) and not op.is_view:
                self.ledger.record(tensor, op.overloadpacket.__name__)
        return result


def peak(events, sizes, categories):
    """Kernel scratch is left out: a CPU step does not show it."""
    counted = (event for event in events if categories[abs(event) - 1] != 'workspace')
    return max(accumulate(sizes[abs(e) - 1] * (1 if e > 0 else -1) for e in counted))


def real_peak(job, model, data):
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.detach().normal_(std=0.01)
    with RealMode(job.platform) as mode, mock.patch.object(mmcv1, 'META', 'cpu'):
        for tensor in (*model.parameters(), *model.buffers()):
            mode.ledger.record(tensor, 'to')
        for tensor in uploaded(data):
            mode.ledger.allocate(tensor.numel() * tensor.element_size(), 'inputs')
        optimizer = job.steps.build_optimizer(model, job.cfg, job.package)
        observer = Observer(model, mode)
        if job.steps.keeps_gradients(job.settings, observer):
            observer.keep_gradients()
        job.steps.train(model, optimizer, data, job.settings, observer)
    return peak(mode.ledger.events, mode.ledger.sizes, mode.ledger.categories)


def uploaded(data):
    """mmcv 1.x holds the batch on the card for the whole step. On the CPU no copy shows that."""
    held = [] if 'inputs' in data else [getattr(item, 'data', item) for item in data.values()]
    return [item for item in tree_flatten(held)[0] if isinstance(item, torch.Tensor)]


def compare(tree, package, generation):
    from mmfit.runtime.batches import worst_batches

    cfg = activate(tree, package, generation).cfg
    job = Job(tree, cfg, package, Settings(2, None), Platform((2, 9), (7, 0), generation), False)
    facts = DataFacts(((256, 192),), objects=5, source='')

    def fresh():
        data = worst_batches(cfg, package, generation, 'train', facts, 2)[0].data
        return build_model(cfg, package, generation), data

    hollow = record_training(job, *fresh())
    return peak(hollow['events'], hollow['sizes'], hollow['categories']), real_peak(job, *fresh())


if __name__ == '__main__':
    with open(sys.argv[1]) as file:
        jobs = json.load(file, object_hook=decode_object)
    print('\n' + json.dumps({name: compare(*job) for name, job in jobs.items()}))
