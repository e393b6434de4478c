"""MMFitHook under the packages' own train scripts, in a stack with compiled mmcv."""

import contextlib
import functools
import io
import itertools
import json
import logging
import runpy
import shlex
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from hook_cases import (
    WORKERS,
    Log,
    ScriptedGpu,
    assert_identical,
    assert_in,
    main,
    on_two_ranks,
    raises,
    weights,
)

from mmfit.core.errors import MMFitError
from mmfit.core.job import Target, Workload
from mmfit.estimation.estimator import Estimator

ROOT = Path(__file__).resolve().parents[2]
LEGACY = find_spec('mmcv.runner') is not None
GENERATION = 'mmcv1' if LEGACY else 'mmengine'
RUNS = itertools.count()
JOBS = runpy.run_path(str(ROOT / 'tests' / 'config' / 'tiny_jobs.py'))
Config = import_module('mmcv' if LEGACY else 'mmengine').Config


@functools.lru_cache(None)
def dataset():
    root = Path('../data').resolve()
    root.mkdir()
    JOBS['write_dataset'](root)
    return root


def package_file(package, *parts):
    return Path(find_spec(package).origin).parent.joinpath('.mim', *parts)


def faster_rcnn(backbone):
    """The stock model, narrowed. Its samplers draw from the RNG in every step."""
    name = 'faster_rcnn_r50_fpn.py' if LEGACY else 'faster-rcnn_r50_fpn.py'
    cfg = Config.fromfile(str(package_file('mmdet', 'configs', '_base_', 'models', name)))
    cfg.merge_from_dict(
        {
            'model.neck': {'in_channels': JOBS['CHANNELS'], 'out_channels': 8},
            'model.rpn_head': {'in_channels': 8, 'feat_channels': 8},
            'model.roi_head.bbox_roi_extractor.out_channels': 8,
            'model.roi_head.bbox_head': {'in_channels': 8, 'fc_out_channels': 8, 'num_classes': 2},
            'model.test_cfg.rpn.max_per_img': 20,
        }
    )
    return {**cfg.model.to_dict(), 'backbone': backbone}


def write_config(package, **hook):
    backbone = {**JOBS['RESNET'], 'norm_cfg': {'type': 'BN'}}
    tree = JOBS['tiny_config'](package, GENERATION, dataset(), backbone=backbone)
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


def measuring_changes_no_weight(package):
    plain = Script(package, write_config(package)).run()
    with ScriptedGpu(free=5000, val=300).installed() as gpu:
        hooked = Script(package, write_config(package, on_misfit='raise')).run()
    assert gpu.passes[0] == (True, (4, 3, 64, 64)), gpu.passes
    hooked.log.assert_no_fault()
    assert_identical(weights(plain.runner.model), weights(hooked.runner.model))
    for words in ('training batch took 450 MiB', 'validation batch took', 'peak predicted'):
        assert_in(words, hooked.log)
    return hooked


def case_a_detector_is_measured_and_trains_the_same():
    hooked = measuring_changes_no_weight('mmdet')
    if LEGACY:
        assert_in('train_peak_mib: 450', hooked.log)
        assert_in('val_peak_mib: ', hooked.log)


def case_a_segmentor_is_measured_and_trains_the_same():
    measuring_changes_no_weight('mmseg')


def case_fit_gives_a_config_that_trains():
    hook = {'on_misfit': 'fit', 'memory': just_too_little('mmdet')}
    live = Script('mmdet', write_config('mmdet', **hook))
    with raises(MMFitError, 'was written to') if LEGACY else contextlib.nullcontext():
        live.run()
    (fitted,) = live.work_dir.glob('mmfit/*.py')
    assert_in("_base_ = ['../../job", fitted.read_text())
    written = Script('mmdet', fitted).run()
    written.log.assert_no_fault()
    assert written.runner.iter > 0
    if LEGACY:
        assert live.runner.iter == 0
    else:
        assert_identical(weights(live.runner.model), weights(written.runner.model))


def case_out_of_memory_names_the_batch_and_a_command_that_runs():
    from click.testing import CliRunner

    from mmfit.cli.program import main as program

    gpus = {'training': ScriptedGpu(400), 'validation': ScriptedGpu(500, val=500)}
    for phase, gpu in gpus.items():
        script = Script('mmdet', write_config('mmdet', on_misfit='warn'))
        with gpu.installed(), raises(RuntimeError, 'CUDA out of memory'):
            script.run()
        (report,) = [line for line in script.log.lines if 'ran out of GPU memory' in line]
        for words in (f'{phase} ran out', '3x64x64', '.png', 'largest file: 64x64'):
            assert_in(words, report)
        if phase == 'training':
            assert_in('objects per image: 1, 1, 1, 1', report)
    words = shlex.split(report.rpartition('fits: mmfit ')[2])
    outcome = CliRunner().invoke(program, [*words, '--dry-run'])
    assert outcome.exit_code in (0, 1), outcome.output


def case_the_measuring_tool_prints_both_figures():
    config = write_config('mmdet')
    with ScriptedGpu(free=5000).installed(), contextlib.redirect_stdout(io.StringIO()) as output:
        tool = runpy.run_path(str(ROOT / 'tools' / 'measure.py'))
        tool['main']([str(config), '--json'], standalone_mode=False)
    logging.disable(logging.NOTSET)
    report = json.loads(output.getvalue())
    assert report['train']['measured_mib'] == 450
    assert report['train']['estimated_mib'] > 0 and report['val']['estimated_mib'] > 0
    assert_in('450 MiB', tool['table'](report))


def case_one_of_two_ranks_measures_a_detector_alone():
    """mmdet 2 sums the number of its losses over the ranks, and checks the sum."""
    config = WORKERS.load(write_config('mmdet'))
    compare = runpy.run_path(str(ROOT / 'tools' / 'measure.py'))['compare']
    with ScriptedGpu(free=5000).installed():
        report, _ = on_two_ranks(lambda rank: rank or compare(config, Workload(), WORKERS))
    assert_in("'measured_mib': 450", report)


if LEGACY:

    def case_a_classifier_finds_its_config_in_the_work_dir():
        script = Script('mmcls', write_config('mmcls', memory='100MiB'))
        script.work_dir.mkdir()
        (script.work_dir / 'another_run.py').write_text('model = None')
        with raises(MMFitError, 'training needs'):
            script.run()

    def case_without_a_dump_the_config_comes_from_the_runner_or_the_argument():
        named = write_config('mmcls')
        with mock.patch.object(Config, 'dump'):
            with raises(MMFitError, 'training needs'):
                Script('mmcls', write_config('mmcls', memory='100MiB')).run()
            with raises(MMFitError, f'{named} --memory 100MiB'):
                Script('mmcls', write_config('mmcls', memory='100MiB', config=str(named))).run()
            with mock.patch.object(Config, 'pretty_text', ''):
                unchecked = Script('mmcls', write_config('mmcls', memory='100MiB')).run()
        assert_in("config='configs/mine.py'", unchecked.log)


if __name__ == '__main__':
    if LEGACY:  # its runners pause after every epoch
        for module in ('epoch_based_runner', 'iter_based_runner'):
            mock.patch(f'mmcv.runner.{module}.time').start()
    main(globals())
