"""The packages' own tools/test.py on the simulated card, against the estimate of --test."""

import runpy
import shlex
import sys
from unittest import mock

import pytest
import torch

from mmfit.api import load_job
from mmfit.arguments import make_fit_options, make_target, make_workload
from mmfit.planner.fit import fit_config
from tests.config import tiny_jobs
from tests.hooks.support import WORKERS
from tests.hooks.train_scripts import GENERATION, LEGACY, package_file
from tests.support.card.estimates import without_cudnn

pytestmark = [pytest.mark.in_stack('card-mmengine', 'card-mmcv1'), pytest.mark.slow]

SIDE, CLASSES = 1024, 40
SLIDE = dict(mode='slide', crop_size=(384, 384), stride=(256, 256))


def segmentor(root):
    tree = tiny_jobs.tiny_config('mmseg', GENERATION, root)
    tree['model'].update(test_cfg=SLIDE)
    tree['model']['decode_head']['num_classes'] = CLASSES
    if LEGACY:
        tree['data']['test']['pipeline'][1]['img_scale'] = (SIDE, SIDE)
        return {**tree, 'evaluation': dict(metric='mIoU')}
    load, labels, pack = tree['val_dataloader']['dataset']['pipeline']
    resizes = [dict(type='Resize', scale=(n, n), keep_ratio=True) for n in (SIDE // 2, SIDE)]
    flips = [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)]
    loader = {**tree['val_dataloader'], 'batch_size': 1}
    loader['dataset'] = {**loader['dataset'], 'pipeline': [load, resizes[1], labels, pack]}
    views = dict(type='TestTimeAug', transforms=[resizes, flips, [labels], [pack]])
    tree.update(test_dataloader=loader, test_cfg={}, test_evaluator=tree['val_evaluator'])
    return {**tree, 'tta_model': dict(type='SegTTAModel'), 'tta_pipeline': [load, views]}


def peak_of(command):
    _, _, *arguments = shlex.split(command)
    script = str(package_file('mmseg', 'tools', 'test.py'))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with mock.patch.object(sys, 'argv', [script, *arguments]):
        runpy.run_path(script, run_name='__main__')
    return (torch.cuda.max_memory_allocated() - before) / 2**20


@pytest.mark.parametrize('tta', [pytest.param(False, marks=pytest.mark.exhaustive), True])
def test_a_child_takes_what_was_estimated_under_its_launch_command(
    card, in_tmp_path, tmp_path, tta
):
    with mock.patch.object(tiny_jobs, 'IMAGES', 1):
        tiny_jobs.write_dataset(tmp_path)
    tree = segmentor(tmp_path)
    (tmp_path / 'job.py').write_text(''.join(f'{key} = {it!r}\n' for key, it in tree.items()))
    torch.save({'state_dict': {}, 'meta': {}}, 'CHECKPOINT')

    target, workload = make_target('3090'), make_workload(test=True, tta=tta)
    with without_cudnn():
        job = load_job(WORKERS, 'job.py', (), target, workload)
        result = fit_config(*job, make_fit_options(with_levers='val-cap'))

    assert result.after.test.allocated_mib < 0.9 * result.before.test.allocated_mib
    assert result.after.test.allocated_mib == pytest.approx(peak_of(result.launch), rel=0.03)
