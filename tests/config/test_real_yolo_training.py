"""Fitted mmyolo children, trained by its own train script beside compiled mmcv."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mmfit.core.job import Card, Target
from mmfit.core.results import FitOptions
from mmfit.estimation.estimator import Estimator
from mmfit.planner.fit import fit_config
from mmfit.stacks.install import stack_folder
from tests.config.config_samples import write
from tests.config.tiny_jobs import BATCH, write_dataset
from tests.config.tiny_yolos import tiny_yolo

pytestmark = pytest.mark.real_stacks
FURTHER = pytest.mark.exhaustive


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp('yolo')
    write_dataset(root)
    # Most heads divide by what their batch has matched, which is a mean only over like images.
    coco = json.loads((root / 'coco.json').read_text())
    for image, annotation in zip(coco['images'], coco['annotations']):
        image['file_name'] = f'{image["id"] // BATCH}.png'
        annotation['category_id'] = image['id'] // BATCH % 2
    write(root / 'alike.json', json.dumps(coco))
    return root


@pytest.fixture
def fit(workers):
    def fit(path, batch, gpus=1):
        estimator = Estimator(workers, Target(Card('16 GiB', 16384), gpus))
        options = FitOptions(batch=batch, forced=frozenset({'accumulate'}))
        output = path.with_name(f'child_of_{path.stem.replace("xb", "")}_at_{batch}.py')
        return fit_config(workers.load(path), estimator, options, output=output).output

    return fit


@pytest.fixture
def train(folder, tmp_path, real_python):
    def train(*jobs):
        """(config, ranks) -> the first rank's record."""
        # The pinned release, without the guard that refuses mmcv 2.1.
        lent = tmp_path / 'lent' / 'mmyolo'
        pinned = stack_folder('mmengine') / 'mmyolo'
        shutil.copytree(pinned, lent, ignore=shutil.ignore_patterns('configs', '__pycache__'))
        write(lent / '__init__.py', 'from .version import __version__\n')
        listed = [
            dict(config=str(config), work_dir=str(tmp_path / str(n)), ranks=ranks, arguments=[])
            for n, (config, ranks) in enumerate(jobs)
        ]
        script, plan = Path(__file__).with_name('training_runs.py'), tmp_path / 'jobs'
        variables = dict(CUDA_VISIBLE_DEVICES='', OMP_NUM_THREADS='1', PYTHONPATH=str(lent.parent))
        done = subprocess.run(
            [real_python('mmengine'), script, 'mmyolo', write(plan, json.dumps(listed))],
            cwd=folder,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return [json.loads(Path(job['work_dir'], 'rank0.json').read_text()) for job in listed]

    return train


def distance(first, second):
    return max(abs(a - b) for one, other in zip(first, second) for a, b in zip(one, other))


def assert_same_weights(original, child):
    assert child['initial'] == original['initial']
    learned = distance(original['initial'], original['final'])
    assert learned > 1e-3
    assert distance(child['final'], original['final']) < 1e-3 * learned


@pytest.mark.parametrize(
    'head, annotations',
    [
        ('YOLOv5Head', 'coco.json'),
        *(pytest.param(f'YOLOv{n}Head', 'alike.json', marks=FURTHER) for n in (6, 7, 8)),
    ],
)
def test_the_accumulated_child_ends_with_the_same_weights(folder, fit, train, head, annotations):
    path = write(folder / f'{head}_1xb4.py', tiny_yolo(head, folder, BATCH, annotations))
    original, child = train((path, 1), (fit(path, batch=2), 1))
    assert child['updates'] == original['updates']
    assert_same_weights(original, child)


@FURTHER
@pytest.mark.parametrize('head', ['YOLOv5Head', 'YOLOv6Head', 'YOLOv8Head'])
def test_one_gpu_ends_with_the_weights_of_two_also_when_fitted_again(folder, fit, train, head):
    path = write(folder / f'{head}_2xb2.py', tiny_yolo(head, folder, 2, 'alike.json'))
    child = fit(path, batch=2)
    usual = f"_base_ = './{path.name}'\noptim_wrapper = dict(accumulative_counts=2)\n"
    jobs = [(path, 2), (child, 1), (fit(child, batch=1), 1), (write(folder / 'usual.py', usual), 1)]
    original, *children, by_usual_rule = train(*jobs)
    for each in children:
        assert_same_weights(original, each)
    with pytest.raises(AssertionError):
        assert_same_weights(original, by_usual_rule)


@FURTHER
def test_the_warm_up_leads_by_less_than_one_update(folder, fit, train):
    path = write(folder / 'warm_1xb4.py', tiny_yolo('YOLOv5Head', folder, BATCH, warm_up=3))
    original, child = (dict(run['updates']) for run in train((path, 1), (fit(path, batch=1), 1)))
    assert original[BATCH] == 0 and list(child) == list(original)
    for samples, lr in original.items():
        if samples <= 3 * BATCH:
            assert lr < child[samples] < original[samples + BATCH]
        else:
            assert child[samples] == pytest.approx(lr)
