from dataclasses import replace

import pytest

from mmfit.config import dialect_for
from mmfit.core.job import DataFacts, Target
from mmfit.core.tree import Edit
from mmfit.estimation.estimator import Estimator
from mmfit.estimation.host_ram import estimate_host
from tests.estimation.host_jobs import ENGINE, LEGACY, MIB, MILLION, host


@pytest.mark.parametrize('config', [LEGACY, ENGINE])
def test_batches_are_ranks_by_workers_by_prefetch_and_the_one_in_use(config):
    estimate = host(config, gpus=4)
    assert estimate.breakdown['batches'] == 4 * (4 * 2 + 1) * 8
    assert estimate.required_mib == sum(estimate.breakdown.values())
    assert host(config, gpus=64).required_mib == host(config, gpus=8).required_mib


def test_workers_copy_annotations_unless_they_are_packed():
    def annotations(config, workers):
        edited = config.edited(dialect_for(config).workers(workers, workers))
        return host(edited, train=MILLION).breakdown['annotations']

    assert annotations(LEGACY, 8) > 6 * annotations(LEGACY, 0)
    assert annotations(ENGINE, 8) <= annotations(ENGINE, 0)
    unpacked = ENGINE.edited([Edit(('train_dataloader', 'dataset', 'serialize_data'), False)])
    assert annotations(unpacked, 8) > 6 * annotations(unpacked, 0)


def test_mmseg_0_keeps_its_predictions_without_pre_eval():
    config = replace(LEGACY, package='mmseg')
    val = DataFacts(((2048, 1024),), 1, '', images=500)
    assert host(config, val=val).breakdown['evaluation'] == 500 * 2 * 8
    assert 'pre_eval' in host(config, val=val).assumptions[-1]
    progressive = config.edited([Edit(('evaluation', 'pre_eval'), True)])
    assert host(progressive, val=val).breakdown['evaluation'] == 0


SEGMENTOR = replace(LEGACY, package='mmseg')
MIXED_SIZES = DataFacts(((4096, 4096),), 1, '', images=100, mean_pixels=MIB)


def test_kept_masks_are_summed_and_certain_only_where_their_sizes_are_known():
    spared = host(SEGMENTOR.edited([Edit(('evaluation', 'pre_eval'), True)]), val=MIXED_SIZES)
    summed = host(SEGMENTOR, val=MIXED_SIZES)
    assert summed.breakdown['evaluation'] == summed.breakdown['last_evaluation'] == 100 * 8
    assert summed.least_mib - spared.least_mib == 100 * 8
    guessed = host(SEGMENTOR, val=replace(MIXED_SIZES, mean_pixels=None))
    assert guessed.breakdown['evaluation'] == 100 * 16 * 8
    assert guessed.least_mib == spared.least_mib
    assert 'as large as the largest' in guessed.assumptions[-1]


@pytest.mark.parametrize(('interval', 'mib'), [(1000, 800), (1001, 0)])
def test_a_validation_that_never_comes_keeps_no_masks(interval, mib):
    edits = [Edit(('runner', 'max_iters'), 1000), Edit(('evaluation', 'interval'), interval)]
    assert host(SEGMENTOR.edited(edits), val=MIXED_SIZES).breakdown['evaluation'] == mib


@pytest.mark.parametrize(
    ('arguments', 'option', 'mib', 'advice'),
    [
        ('show=False', 'pre_eval', 800, 'has no pre_eval'),
        ('efficient_test=False', 'efficient_test', 800, 'has no pre_eval'),
        ('efficient_test=self.on_disk', 'pre_eval', 800, 'evaluation.efficient_test=True'),
        ('efficient_test=self.on_disk', 'efficient_test', 0, 'CUDA'),
        ('pre_eval=self.pre_eval', 'pre_eval', 0, 'CUDA'),
    ],
)
def test_an_option_spares_ram_only_if_the_forks_hook_uses_it(
    tmp_path, arguments, option, mib, advice
):
    source = tmp_path / 'mmseg/core/evaluation/eval_hooks.py'
    source.parent.mkdir(parents=True)
    source.write_text(f'def validate(self):\n    return single_gpu_test(self.model, {arguments})')
    config = SEGMENTOR.edited([Edit(('evaluation', option), True)])
    estimate = host(config, val=MIXED_SIZES, modules=[tmp_path / 'mmcv', tmp_path / 'mmseg'])
    assert estimate.breakdown['evaluation'] == mib
    assert 'last_evaluation' not in estimate.breakdown
    assert advice in estimate.assumptions[-1]


def test_ade20k_without_pre_eval_holds_the_sum_of_its_masks(workers, load_stock):
    file = 'fcn/fcn_r50-d8_512x512_80k_ade20k.py'
    estimator = Estimator(workers, Target())
    stock = estimator.host(load_stock('mmseg', 'mmcv1', file))
    kept = estimator.host(load_stock('mmseg', 'mmcv1', file, 'evaluation.pre_eval=False'))
    assert stock.breakdown['evaluation'] == 0
    assert 3.5 * 1024 < kept.breakdown['evaluation'] == kept.breakdown['last_evaluation'] < 4096


@pytest.mark.parametrize('config', [LEGACY, ENGINE])
def test_one_huge_file_raises_the_estimate_but_not_the_lower_bound(config):
    def with_largest(size, sample_bytes, images=100_000):
        facts = DataFacts((size,), 1, '', images=images)
        settings = dialect_for(config).settings()
        return estimate_host(config, settings, Target(gpus=8), facts, facts, sample_bytes, MIB, 0)

    small, huge = with_largest((640, 480), MIB), with_largest((12000, 9000), 300 * MIB)
    assert huge.required_mib > small.required_mib + 30_000
    assert 0 < huge.least_mib <= small.least_mib
    assert with_largest((640, 480), MIB, 10_000_000).least_mib > 2 * small.least_mib
