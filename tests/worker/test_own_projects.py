"""Whole estimates of projects that bring their own data, model and ways of training."""

import shutil
from pathlib import Path

import pytest

from mmfit.core.errors import MMFitError
from mmfit.core.job import Target, Workload
from mmfit.estimation.estimator import Estimator
from tests.support.commands import document

SIGNALS = """
import os
import numpy as np
import torch
from mmengine.model import BaseModel, stack_batch
from mmengine.registry import DATASETS, MODELS

@DATASETS.register_module()
class Signals(torch.utils.data.Dataset):
    def __init__(self, folder):
        self.files = [entry.path for entry in os.scandir(folder)]
    def __len__(self):
        return len(self.files)
    def __getitem__(self, index):
        return {'inputs': torch.from_numpy(np.load(self.files[index]))}

@MODELS.register_module()
class Filter(BaseModel):
    def __init__(self):
        super().__init__()
        self.backbone = torch.nn.Conv2d(1, 4, 1)
    def forward(self, inputs, mode):
        return {'loss': self.backbone(stack_batch(inputs)).mean()}
"""
SIGNALS_CONFIG = """
default_scope = 'signals'
model = dict(type='Filter')
train_dataloader = dict(batch_size=3, dataset=dict(type='Signals', folder='recordings'))
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))
train_cfg = dict(by_epoch=True, max_epochs=1)
"""
SELF_TAUGHT = """
import torch
from mmdet.models import DETECTORS

@DETECTORS.register_module()
class Net(torch.nn.Module):
    def __init__(self, width, bbox_head, **unused):
        super().__init__()
        self.backbone = torch.nn.Conv2d(3, width, 1)

@DETECTORS.register_module()
class SelfTaught(torch.nn.Module):
    def __init__(self, model, **unused):
        super().__init__()
        self.student, self.teacher = DETECTORS.build(model), DETECTORS.build(model)
    def train_step(self, data, optimizer):
        optimizer.zero_grad()
        self.student.backbone(data['img']).mean().backward()
        optimizer.step()
        return {'log_vars': {}}
"""
SELF_TAUGHT_CONFIG = """
custom_imports = dict(imports=['taught'])
model = dict(type='Net', width=8, bbox_head=dict(num_classes=1))
semi_wrapper = dict(type='SelfTaught', model='${model}')
steps = ['LoadImageFromFile', 'DefaultFormatBundle']
pipeline = [*(dict(type=step) for step in steps), dict(type='Collect', keys=['img'], meta_keys=[])]
data = dict(samples_per_gpu=2, train=dict(type='CocoDataset', pipeline=pipeline))
optimizer = dict(type='Adam', lr=0.1)
optimizer_config = None
del steps
"""
TILES = """
import os
import torch
from mmengine.dataset import BaseDataset
from mmengine.model import BaseModel, stack_batch
from mmdet.registry import DATASETS, MODELS

@DATASETS.register_module()
class Tiles(BaseDataset):
    def load_data_list(self):
        box = dict(bbox=[4, 4, 40, 40], bbox_label=0, ignore_flag=0)
        return [
            dict(img_path=f'tiles/{name}', img_id=0, instances=[box] * 3, width=side, height=side)
            for name, side in map(lambda name: (name, int(name[:-4])), os.listdir('tiles'))
        ]

@MODELS.register_module()
class Wide(BaseModel):
    def __init__(self, most, bbox_head):
        super().__init__()
        self.backbone, self.most = torch.nn.Conv2d(3, 512, 1), most
    def forward(self, inputs, data_samples, mode):
        assert inputs[0].shape[-1] <= self.most
        return {'loss': self.backbone(stack_batch(inputs).float()).relu().mean()}
"""
TILES_CONFIG = """
default_scope = 'mmdet'
custom_imports = dict(imports=['tiled'])
model = dict(type='Wide', most=9999, bbox_head=dict(num_classes=1))
pipeline = [dict(type=step) for step in ('LoadImageFromFile', 'LoadAnnotations', 'PackDetInputs')]
train_dataloader = dict(
    batch_size=16, dataset=dict(type='Tiles', ann_file='tiles/256.png', pipeline=pipeline))
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))
train_cfg = dict(by_epoch=True, max_epochs=1)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path('job.py').write_text(SIGNALS_CONFIG)
    return tmp_path


def test_a_project_that_is_not_there_is_named(workers, project):
    with pytest.raises(MMFitError, match='written for signals, which was not found'):
        Estimator(workers, Target()).estimate(workers.load('job.py'))


def test_a_wrappers_variables_follow_the_options_and_leave_room_for_a_child(workers, project):
    variables = "fold = 1\nwork_dir = 'runs/${fold}'\nlog_config = dict(name='${optimizer.lr}')\n"
    Path('job.py').write_text(SELF_TAUGHT_CONFIG + variables)
    tree = workers.load('job.py', ['fold=3']).tree
    assert tree['work_dir'] == 'runs/3'
    assert tree['semi_wrapper']['model'] == '${model}'
    assert tree['log_config']['name'] == '${optimizer.lr}'


@pytest.mark.slow
def test_a_project_with_no_record_is_estimated_from_its_own_data(workers, project):
    import numpy as np

    for folder in ('signals', 'recordings'):
        Path(folder).mkdir()
    Path('signals/__init__.py').write_text(SIGNALS)
    for length in range(16, 80):
        np.save(f'recordings/{length}', np.zeros((1, 8, length), np.float32))
    config = workers.load('job.py')
    estimate = Estimator(workers, Target()).estimate(config)
    assert (estimate.package, estimate.train.input_shape) == ('signals', (3, 1, 8, 79))
    said = ' '.join(estimate.assumptions)
    assert "sizes come from 40 real samples of the dataset's 64 items" in said
    assert 'margin for training is 20%' in said
    again = Estimator(workers, Target())
    assert (again.estimate(config), again.traces_made) == (estimate, 0)


@pytest.mark.exhaustive
def test_a_wrapper_that_steps_itself_is_traced_with_every_edit_of_the_model(workers, project):
    Path('taught.py').write_text(SELF_TAUGHT)
    Path('job.py').write_text(SELF_TAUGHT_CONFIG)
    estimator = Estimator(workers, Target(), Workload(image_size=(32, 32), one_size=True))
    (trace,) = estimator.traces(workers.load('job.py', ['model.width=1024']), 'train')
    assert trace.parameter_bytes == 2 * (3 + 1) * 1024 * 4
    assert trace.facts.without_gradient == {'teacher.backbone.weight', 'teacher.backbone.bias'}
    state = [trace.sizes[i] for i in trace.survivors() if trace.categories[i] == 'optimizer']
    assert sum(state) == trace.parameter_bytes  # two moments, of the student alone


@pytest.fixture
def tiles(job_folder):
    from PIL import Image

    Path('tiled.py').write_text(TILES)
    Path('job.py').write_text(TILES_CONFIG)
    Path('tiles').mkdir()
    for side in (128, 256):
        Image.new('RGB', (side, side)).save(f'tiles/{side}.png')


@pytest.mark.slow
def test_a_second_fit_from_real_samples_writes_the_same_child_from_the_cache(tiles):
    fit = ('fit', 'job.py', '--memory', '4GiB', '-o', 'child.py', '--force')
    document(*fit)
    first = Path('child.py').read_text()
    Path('child.py').unlink()
    document(*fit)
    assert Path('child.py').read_text() == first


@pytest.mark.exhaustive
def test_a_child_fitted_from_real_samples_passes_without_the_dataset(tiles):
    document('fit', 'job.py', '--memory', '4GiB', '-o', 'child.py')
    (here,) = document('check', 'child.py')
    shutil.rmtree('tiles')
    (away,) = document('check', 'child.py')
    assert 'real samples' in ' '.join(here['assumptions'])
    assert away['verdict'] == 'fits'
    assert away['train']['allocated_mib'] == here['train']['allocated_mib']


@pytest.mark.exhaustive
def test_a_synthetic_batch_that_the_model_refuses_leaves_a_doubt(workers, tiles):
    Path('tiles/512.png').write_text('no image')
    estimator = Estimator(workers, Target())
    assert estimator.train(workers.load('job.py')).input_shape[-1] == 512
    step = estimator.train(workers.load('job.py', ['model.most=256']))
    assert step.input_shape[-1] == 256 and '512x512 image' in step.unfollowed[0].what
