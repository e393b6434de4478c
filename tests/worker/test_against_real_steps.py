"""The peak of a hollow step against the same ledger kept over a real step on the CPU."""

from itertools import accumulate
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from mmfit.core.job import DataFacts, Settings
from mmfit.runtime.batches import worst_batches
from mmfit.worker.framework import activate
from mmfit.worker.hollow.kernel_log import KernelLog
from mmfit.worker.hollow.ledger import Ledger
from mmfit.worker.hollow.mode import Platform
from mmfit.worker.steps import hollow_steps
from mmfit.worker.steps.building import build_model
from mmfit.worker.steps.hollow_steps import HOLLOW_STEPS, Observer
from mmfit.worker.steps.recording import Job, record_training

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')

SMALL_GFL = [  # its losses are plain Python, so the CPU runs the same code as a GPU
    'model.backbone.depth=18',
    'model.neck.in_channels=[64,128,256,512]',
    'model.bbox_head.stacked_convs=1',
]
NO_DROPOUT = ['model.decode_head.dropout_ratio=0', 'model.auxiliary_head.dropout_ratio=0']
JOBS = {
    'mmengine': {
        'mmpretrain': ('resnet/resnet18_8xb32_in1k.py', []),
        'mmdet': (
            'gfl/gfl_r50_fpn_1x_coco.py',
            [*SMALL_GFL, 'train_dataloader.dataset.pipeline.2.scale=(448,320)'],
        ),
        'mmseg': (
            'pspnet/pspnet_r18-d8_4xb2-80k_cityscapes-512x1024.py',
            [
                *NO_DROPOUT,
                'model.data_preprocessor.size=(192,192)',
                'train_dataloader.dataset.pipeline.3.crop_size=(192,192)',
            ],
        ),
    },
    'mmcv1': {
        'mmcls': ('mobilenet_v2/mobilenet-v2_8xb32_in1k.py', []),
        'mmdet': (
            'gfl/gfl_r50_fpn_1x_coco.py',
            [*SMALL_GFL, 'data.train.pipeline.2.img_scale=(448,320)'],
        ),
        'mmseg': (
            'fcn/fcn_r18-d8_512x1024_80k_cityscapes.py',
            [
                *NO_DROPOUT,
                'data.train.pipeline.3.crop_size=(192,192)',
                'data.train.pipeline.7.size=(192,192)',
            ],
        ),
    },
}


class RealMode(TorchDispatchMode):
    def __init__(self, platform):
        super().__init__()
        self.ledger, self.platform = Ledger(), platform
        self.kernels, self.checkpointed_calls = KernelLog(), 0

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
    with RealMode(job.platform) as mode, mock.patch.object(hollow_steps, 'META', 'cpu'):
        for tensor in (*model.parameters(), *model.buffers()):
            mode.ledger.record(tensor, 'to')
        for tensor in uploaded(data):
            mode.ledger.allocate(tensor.numel() * tensor.element_size(), 'inputs')
        steps = HOLLOW_STEPS[job.config.generation](model, job.config, job.settings)
        steps.build_optimizer(job.cfg)
        steps.report_to(Observer(model, mode))
        steps.train(data)
    return peak(mode.ledger.events, mode.ledger.sizes, mode.ledger.categories)


def uploaded(data):
    """mmcv 1.x holds the batch on the card for the whole step. On the CPU no copy shows that."""
    held = [] if 'inputs' in data else [getattr(item, 'data', item) for item in data.values()]
    return [item for item in tree_flatten(held)[0] if isinstance(item, torch.Tensor)]


def compare(config):
    package, generation = config.package, config.generation
    cfg, _ = activate(config)
    job = Job(config, cfg, Settings(2, None), Platform((2, 9), (7, 0), generation), False)
    facts = DataFacts(((256, 192),), objects=5, source='')

    def fresh():
        data = worst_batches(cfg, package, generation, 'train', facts, 2)[0].data
        return build_model(cfg, config), data

    hollow = record_training(job, *fresh())
    return peak(hollow['events'], hollow['sizes'], hollow['categories']), real_peak(job, *fresh())


def test_hollow_peak_is_within_2_percent_of_a_real_cpu_step(generation, workers, stock_config):
    for package, (name, options) in JOBS[generation].items():
        hollow, real = compare(workers.load(stock_config(package, generation, name), options))
        assert real > 100 << 20
        assert hollow == pytest.approx(real, rel=0.02), package
