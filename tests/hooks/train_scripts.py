"""Tiny jobs for the packages' own train scripts, in a stack with compiled mmcv."""

import functools
import itertools
import runpy
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from mmfit.core.job import Target
from mmfit.estimation.estimator import Estimator
from tests.config import tiny_jobs
from tests.hooks.support import WORKERS, Log

LEGACY = find_spec('mmcv.runner') is not None
GENERATION = 'mmcv1' if LEGACY else 'mmengine'
RUNS = itertools.count()
Config = import_module('mmcv' if LEGACY else 'mmengine').Config


@functools.lru_cache(None)
def dataset():
    root = Path('../train_script_data').resolve()
    root.mkdir()
    tiny_jobs.write_dataset(root)
    return root


def package_file(package, *parts):
    return Path(find_spec(package).origin).parent.joinpath('.mim', *parts)


def faster_rcnn(backbone):
    """The stock model, narrowed. Its samplers draw from the RNG in every step."""
    name = 'faster_rcnn_r50_fpn.py' if LEGACY else 'faster-rcnn_r50_fpn.py'
    cfg = Config.fromfile(str(package_file('mmdet', 'configs', '_base_', 'models', name)))
    cfg.merge_from_dict(
        {
            'model.neck': {'in_channels': tiny_jobs.CHANNELS, 'out_channels': 8},
            'model.rpn_head': {'in_channels': 8, 'feat_channels': 8},
            'model.roi_head.bbox_roi_extractor.out_channels': 8,
            'model.roi_head.bbox_head': {'in_channels': 8, 'fc_out_channels': 8, 'num_classes': 2},
            'model.test_cfg.rpn.max_per_img': 20,
        }
    )
    return {**cfg.model.to_dict(), 'backbone': backbone}


def write_config(package, **hook):
    backbone = {**tiny_jobs.RESNET, 'norm_cfg': {'type': 'BN'}}
    tree = tiny_jobs.tiny_config(package, GENERATION, dataset(), backbone=backbone)
    if package == 'mmdet':
        tree['model'] = faster_rcnn(tree['model']['backbone'])
    loop = tree['runner' if LEGACY else 'train_cfg']
    loop.update({'max_epochs': 1} if 'max_epochs' in loop else {'max_iters': 4})
    if LEGACY:
        tree['log_config']['interval'] = 2
    if hook:
        tree['custom_imports'] = {'imports': ['mmfit.hooks']}
        tree['custom_hooks'] = [{'type': 'MMFitHook', **hook}]
    path = Path(f'job{next(RUNS)}.py')
    path.write_text(''.join(f'{key} = {value!r}\n' for key, value in tree.items()))
    return path


def just_too_little(package):
    estimate = Estimator(WORKERS, Target()).estimate(WORKERS.load(write_config(package)))
    return f'{estimate.train.required_mib - 1}MiB'


class Script:
    """One run of tools/train.py, which keeps its runner for the test."""

    def __init__(self, package, config):
        self.work_dir = Path(f'run{next(RUNS)}')
        script = package_file(package, 'tools', 'train.py')
        self._argv = [str(script), str(config), '--work-dir', str(self.work_dir)]
        self._argv += (
            ['--seed', '0'] if LEGACY else ['--cfg-options', f'experiment_name={self.work_dir}']
        )

    def run(self):
        runners = import_module('mmcv.runner' if LEGACY else 'mmengine.runner')
        kind = runners.BaseRunner if LEGACY else runners.Runner
        construct = kind.__init__

        def keep(runner, *args, **kwargs):
            construct(runner, *args, **kwargs)
            runner.logger.setLevel('INFO')
            self.runner, self.log = runner, Log(runner.logger)

        with mock.patch.object(kind, '__init__', keep), mock.patch('sys.argv', self._argv):
            runpy.run_path(self._argv[0], run_name='__main__')
        return self
