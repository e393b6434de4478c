"""A package that mmfit has never heard of is served once it has a record, and only then."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mmfit

pytestmark = pytest.mark.worker

RECORD = """
from mmfit.packages.record import Package
from mmfit.tasks.classification import Classification

MMTINY = Package('mmtiny', 'mmengine', Classification(), pin='mmtiny==1.0')
"""
PROJECT = {
    'mmtiny/__init__.py': "__version__ = '1.0'",
    'mmtiny/registry.py': """
import mmengine

MODELS = mmengine.Registry('model', parent=mmengine.MODELS, locations=['mmtiny.models'])
TRANSFORMS = mmengine.Registry(
    'transform', parent=mmengine.TRANSFORMS, locations=['mmtiny.datasets']
)
""",
    'mmtiny/datasets/__init__.py': """
import torch
from mmcv.transforms import BaseTransform

from mmtiny.registry import TRANSFORMS


@TRANSFORMS.register_module()
class PackPixels(BaseTransform):
    def transform(self, results):
        pixels = torch.from_numpy(results['img']).permute(2, 0, 1).float().contiguous()
        return {'inputs': pixels, 'data_samples': torch.tensor(results['gt_label'])}
""",
    'mmtiny/models/__init__.py': """
import torch
from mmengine.model import BaseModel

from mmtiny.registry import MODELS


@MODELS.register_module()
class Perceptron(BaseModel):
    def __init__(self, pixels, num_classes):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(num_classes, 3 * pixels))

    def forward(self, inputs, data_samples, mode):
        scores = inputs.flatten(1) @ self.weight.T
        return {'loss': torch.nn.functional.cross_entropy(scores, data_samples)}
""",
    'job.py': """
default_scope = 'mmtiny'
model = dict(type='Perceptron', pixels=256 * 256, num_classes=64)
pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(256, 256)),
    dict(type='PackPixels'),
]
train_dataloader = dict(
    batch_size=32,
    num_workers=2,
    sampler=dict(type='DefaultSampler'),
    collate_fn=dict(type='default_collate'),
    dataset=dict(type='BaseDataset', ann_file='photos.json', pipeline=pipeline),
)
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1, momentum=0.9))
train_cfg = dict(by_epoch=True, max_epochs=1)
""",
}


@pytest.mark.slow
def test_one_record_is_all_that_a_new_package_needs(tmp_path):
    copy, project = tmp_path / 'site' / 'mmfit', tmp_path / 'project'
    shutil.copytree(Path(mmfit.__file__).parent, copy)
    for name, text in PROJECT.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)

    def estimate():
        flags = ['--gpu', 't4', '--torch', '2.1', '--json']
        return subprocess.run(
            [sys.executable, '-m', 'mmfit', 'estimate', 'job.py', *flags],
            cwd=project,
            env={**os.environ, 'PYTHONPATH': str(copy.parent)},
            capture_output=True,
            text=True,
        )

    refused = estimate()
    assert refused.returncode != 0
    assert 'has no record of mmtiny' in refused.stdout + refused.stderr

    (copy / 'packages' / 'mmtiny.py').write_text(RECORD)
    served = estimate()
    assert served.returncode == 0, served.stdout + served.stderr
    report = json.loads(served.stdout)
    assert (report['package'], report['fits'], report['warnings']) == ('mmtiny', True, [])

    sample_mib = 3 * 256 * 256 * 4 / 2**20
    weight_mib, batch_mib = 64 * sample_mib, 32 * sample_mib
    cublas_mib = 2 * 8.125
    # The peak is in backward: the weight, its gradient and its momentum, beside the batch.
    breakdown = report['train']['breakdown']
    assert breakdown['parameters'] == pytest.approx(weight_mib, abs=2)
    assert breakdown['optimizer'] == pytest.approx(weight_mib, abs=2)
    assert report['train']['allocated_mib'] == pytest.approx(
        3 * weight_mib + batch_mib + cublas_mib, abs=2
    )
    # Each worker has two batches queued, and one more is in use.
    assert report['host']['breakdown']['batches'] == pytest.approx(5 * batch_mib, abs=1)
