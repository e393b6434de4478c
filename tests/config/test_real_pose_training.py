"""Fitted mmpose children, trained by its own train script beside compiled mmcv."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from mmfit.core.job import Card, Target
from mmfit.core.results import FitOptions
from mmfit.estimation.estimator import Estimator
from mmfit.planner.fit import fit_config
from mmfit.stacks.install import stack_folder
from tests.config.config_samples import write
from tests.config.tiny_poses import tiny_pose, write_keypoints

pytestmark = pytest.mark.real_stacks

# mmpose imports a fork of pycocotools, and munkres for one bottom-up decoder.
LENT_MODULES = {
    'xtcocotools/__init__.py': '',
    'xtcocotools/coco.py': 'from pycocotools.coco import COCO',
    'xtcocotools/cocoeval.py': 'from pycocotools.cocoeval import COCOeval',
    'xtcocotools/mask.py': 'from pycocotools.mask import *',
    'munkres.py': 'Munkres = None',
}
USUAL_RULE = """_base_ = './original.py'
train_dataloader = dict(batch_size=1)
optim_wrapper = dict(accumulative_counts=4)
"""


def train(python, folder, *configs):
    lent = folder / 'lent'
    for name, text in LENT_MODULES.items():
        write(lent / name, text)
    (lent / 'mmpose').symlink_to(stack_folder('mmengine') / 'mmpose')
    jobs = [
        dict(config=str(config), work_dir=str(folder / config.stem), ranks=1, arguments=[])
        for config in configs
    ]
    script, plan = Path(__file__).with_name('training_runs.py'), folder / 'jobs'
    variables = dict(CUDA_VISIBLE_DEVICES='', OMP_NUM_THREADS='1', PYTHONPATH=str(lent))
    done = subprocess.run(
        [python, '-B', script, 'mmpose', write(plan, json.dumps(jobs))],
        cwd=folder,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return [json.loads(Path(job['work_dir'], 'rank0.json').read_text()) for job in jobs]


def distance(first, second):
    return max(abs(a - b) for one, other in zip(first, second) for a, b in zip(one, other))


@pytest.mark.parametrize(
    'kind, optimizer',
    [
        ('simcc', 'Adam'),
        pytest.param('simcc', 'AdamW', marks=pytest.mark.exhaustive),
        pytest.param('heatmaps', 'Adam', marks=pytest.mark.exhaustive),
    ],
)
def test_the_accumulated_child_ends_with_the_same_weights(
    kind, optimizer, tmp_path, workers, real_python
):
    write_keypoints(tmp_path)
    path = write(tmp_path / 'original.py', tiny_pose(kind, tmp_path, optimizer))
    estimator = Estimator(workers, Target(Card('16 GiB', 16384)))
    options = FitOptions(batch=1, forced=frozenset({'accumulate'}))
    fitted = fit_config(workers.load(path), estimator, options, output=tmp_path / 'child.py')
    assert not any(change.changes_results for change in fitted.changes)

    configs = (path, fitted.output, write(tmp_path / 'usual.py', USUAL_RULE))
    original, child, by_usual_rule = train(real_python('mmengine'), tmp_path, *configs)
    assert (child['initial'], child['updates']) == (original['initial'], original['updates'])
    learned = distance(original['initial'], original['final'])
    assert learned > 1e-3
    assert distance(child['final'], original['final']) < 1e-3 * learned
    # SimCC's loss is a sum over the batch, and that of heatmaps is a mean.
    departs = distance(by_usual_rule['final'], original['final']) > 1e-2 * learned
    assert departs == (kind == 'simcc')
