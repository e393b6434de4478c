"""MMFitHook under the packages' own train scripts, with compiled mmcv or on the card."""

import contextlib
import shlex
from unittest import mock

import pytest

from mmfit.core.errors import MMFitError
from mmfit.core.job import Workload
from mmfit.measuring import compare
from tests.hooks.support import (
    WORKERS,
    ScriptedGpu,
    assert_identical,
    greedy,
    on_two_ranks,
    raises,
    weights,
)
from tests.hooks.support import hook_environment as hook_environment
from tests.hooks.train_scripts import LEGACY, Config, Script, just_too_little, write_config

pytestmark = pytest.mark.in_stack('real-mmengine', 'real-mmcv1', 'card-mmengine', 'card-mmcv1')
real_only = pytest.mark.in_stack('real-mmengine', 'real-mmcv1')
mmcv1_only = pytest.mark.in_stack('real-mmcv1')


def measuring_changes_no_weight(package):
    plain = Script(package, write_config(package)).run()
    with ScriptedGpu(free=5000, val=300).installed() as gpu:
        hooked = Script(package, write_config(package, on_misfit='raise')).run()
    assert gpu.passes[0] == (True, (4, 3, 64, 64)), gpu.passes
    hooked.log.assert_no_fault()
    assert_identical(weights(plain.runner.model), weights(hooked.runner.model))
    for words in ('training batch took 450 MiB', 'validation batch took', 'peak predicted'):
        assert words in str(hooked.log)
    return hooked


@real_only
def test_a_detector_is_measured_and_trains_the_same():
    hooked = measuring_changes_no_weight('mmdet')
    if LEGACY:
        assert 'train_peak_mib: 450' in str(hooked.log)
        assert 'val_peak_mib: ' in str(hooked.log)


@real_only
def test_a_segmentor_is_measured_and_trains_the_same():
    measuring_changes_no_weight('mmseg')


@real_only
def test_fit_gives_a_config_that_trains():
    hook = {'on_misfit': 'fit', 'memory': just_too_little('mmdet')}
    live = Script('mmdet', write_config('mmdet', **hook))
    with raises(MMFitError, 'was written to') if LEGACY else contextlib.nullcontext():
        live.run()
    (fitted,) = live.work_dir.glob('mmfit/*.py')
    assert "_base_ = ['../../job" in fitted.read_text()
    written = Script('mmdet', fitted).run()
    written.log.assert_no_fault()
    assert written.runner.iter > 0
    if LEGACY:
        assert live.runner.iter == 0
    else:
        assert_identical(weights(live.runner.model), weights(written.runner.model))


@pytest.mark.slow
@pytest.mark.in_stack('card-mmengine', 'card-mmcv1')
def test_out_of_memory_names_the_batch_and_a_command_that_runs(card):
    from click.testing import CliRunner

    from mmfit.cli.program import main as program

    for phase in ('training', 'validation'):
        script = Script('mmdet', write_config('mmdet', on_misfit='warn'))
        with greedy(phase), raises(RuntimeError, 'CUDA out of memory'):
            script.run()
        (report,) = [line for line in script.log.lines if 'ran out of GPU memory' in line]
        for words in (f'{phase} ran out', '3x64x64', '.png', 'largest file: 64x64'):
            assert words in report
        if phase == 'training':
            assert 'objects per image: 1, 1, 1, 1' in report
    words = shlex.split(report.rpartition('fits: mmfit ')[2])
    outcome = CliRunner().invoke(program, [*words, '--dry-run'])
    assert outcome.exit_code in (0, 1), outcome.output


@real_only
def test_one_of_two_ranks_measures_a_detector_alone():
    """mmdet 2 sums the number of its losses over the ranks, and checks the sum."""
    config = WORKERS.load(write_config('mmdet'))
    with ScriptedGpu(free=5000).installed():
        found, _ = on_two_ranks(lambda rank: rank or compare(config, Workload(), WORKERS, print))
    assert found.allocated_mib['train'] == 450


@mmcv1_only
def test_a_classifier_finds_its_config_in_the_work_dir():
    script = Script('mmcls', write_config('mmcls', memory='100MiB'))
    script.work_dir.mkdir()
    (script.work_dir / 'another_run.py').write_text('model = None')
    with raises(MMFitError, 'training needs'):
        script.run()


@mmcv1_only
def test_a_child_is_not_checked_as_the_parent_that_its_hook_names():
    parent = write_config('mmdet', memory=just_too_little('mmdet'), config='PARENT')
    parent.write_text(parent.read_text().replace('PARENT', str(parent)))
    stopped = Script('mmdet', parent)
    with raises(MMFitError, 'was written to'):
        stopped.run()
    (fitted,) = stopped.work_dir.glob('mmfit/*.py')
    assert Script('mmdet', fitted).run().runner.iter > 0


@mmcv1_only
def test_without_a_dump_the_config_comes_from_the_runner_or_the_argument():
    named = write_config('mmcls')
    with mock.patch.object(Config, 'dump'):
        with raises(MMFitError, 'training needs'):
            Script('mmcls', write_config('mmcls', memory='100MiB')).run()
        with raises(MMFitError, f'{named} --memory 100MiB'):
            Script('mmcls', write_config('mmcls', memory='100MiB', config=str(named))).run()
        with mock.patch.object(Config, 'pretty_text', ''):
            unchecked = Script('mmcls', write_config('mmcls', memory='100MiB')).run()
    assert "config='configs/mine.py'" in str(unchecked.log)


@pytest.mark.slow
@pytest.mark.in_stack('card-mmcv1')
def test_trial_steps_tell_the_model_a_late_epoch_and_take_it_back(card, monkeypatch):
    from mmdet.models import FasterRCNN

    epochs, forward = [], FasterRCNN.forward

    def noting_the_epoch(model, *args, **kwargs):
        epochs.append(model.epoch)
        return forward(model, *args, **kwargs)

    monkeypatch.setattr(FasterRCNN, 'forward', noting_the_epoch)
    monkeypatch.setattr(FasterRCNN, 'epoch', 0, raising=False)
    monkeypatch.setattr(
        FasterRCNN, 'set_epoch', lambda model, epoch: setattr(model, 'epoch', epoch), raising=False
    )
    Script('mmdet', write_config('mmdet')).run()
    plain = epochs.copy()
    epochs.clear()
    Script('mmdet', write_config('mmdet', on_misfit='raise')).run()
    assert set(epochs[: -len(plain)]) == {1000}
    assert epochs[-len(plain) :] == plain == [0] * len(plain)


@pytest.mark.in_stack('card-mmcv1')
@pytest.mark.parametrize(
    'marked',
    [
        'mmcv.runner.OptimizerHook.use_fp16',
        'torch.optim.Optimizer._amp_stash',
        'mmcv.parallel.MMDataParallel.gradient_as_bucket_view',
    ],
)
def test_apex_and_gradients_in_buckets_get_no_trial_steps(card, monkeypatch, marked):
    """Apex cannot be installed here, so the run only bears the marks that it leaves."""
    monkeypatch.setattr(marked, True, raising=False)
    log = Script('mmcls', write_config('mmcls', on_misfit='raise')).run().log
    log.assert_no_fault()
    assert 'training needs an estimated' in str(log)
    assert 'batch took' not in str(log)
