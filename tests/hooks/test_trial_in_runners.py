"""The hook in each generation's own runner, on simulated cards that are too small."""

import ctypes
import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

import mmfit
from tests.support.card.cases import stock_job
from tests.support.card.jobs import Job, JobFailed

GENERATIONS = ('mmengine', 'mmcv1')
BATCH = {'mmengine': 'train_dataloader.batch_size', 'mmcv1': 'data.samples_per_gpu'}
CONTEXT_MIB, NCCL_MIB = 500, 600
RAN_OUT = 'the worst training batch ran out of memory'


@contextmanager
def as_on_a_real_card(notes):
    """Encloses the run: takes what the card does not simulate, and notes the last step's kind."""
    import torch

    from tests.support.card import mmcv1_runner

    def note_pass(module, inputs, output):
        if type(module).__name__.startswith('ResNet') and module.training:
            notes['batch'], notes['dtype'] = len(inputs[0]), str(output[-1].dtype)
            notes['sync_bn'] = any(isinstance(m, torch.nn.SyncBatchNorm) for m in module.modules())
            notes['passes'] = notes.get('passes', 0) + 1

    def note_scaler(scaler, loss, real=torch.amp.GradScaler.scale):
        notes['first_scale'] = scaler.is_enabled() and scaler._init_scale
        return real(scaler, loss)

    def dump_and_train(cfg, job, prepare, real=mmcv1_runner.train):
        if not job.rank:  # as tools/train.py does
            Path(cfg.work_dir).mkdir(exist_ok=True)
            with mock.patch('mmcv.utils.config.FormatCode', lambda text, **_: (text, False)):
                cfg.dump(str(Path(cfg.work_dir, Path(job.config).name)))
        real(cfg, job, prepare)

    taken = CONTEXT_MIB + NCCL_MIB * torch.distributed.is_initialized()
    ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(taken << 20))
    torch.amp.GradScaler.scale, mmcv1_runner.train = note_scaler, dump_and_train
    with torch.nn.modules.module.register_module_forward_hook(note_pass):
        yield


def hooked(job, folder, **hook):
    """The job with a config file of its own, which has the hook."""
    size = 'all:{}x{}'.format(*job.image_size)
    hook = {'type': 'MMFitHook', 'image_size': size, 'objects': job.objects, **hook}
    config = folder / 'hooked.py'
    config.write_text(
        f'_base_ = [{str(job.config)!r}]\n'
        "custom_imports = dict(imports=['mmfit.hooks'])\n"
        f'custom_hooks = [{hook!r}]\n'
    )
    around = f'{__file__}:as_on_a_real_card'
    return replace(job, config=config, folder=folder, around=around, feed='ordinary')


@pytest.fixture
def too_large(stock_config, tmp_path):
    """ResNet-18 takes 1.5 GiB at a batch of 64, and the card has 1.3 GiB for tensors."""

    def make(generation, **hook):
        settings = {'options': {BATCH[generation]: 64}, 'mib': 1350 + CONTEXT_MIB}
        return hooked(
            stock_job(stock_config, generation, 'classifier', **settings), tmp_path, **hook
        )

    return make


def run(trainer, job):
    outcome = trainer.run(job)
    assert not re.findall('mmfit (?:could not|failed|stopped).*', outcome.log)
    return outcome


def assert_trained_as_predicted(outcome):
    assert (outcome.out_of_memory, outcome.iterations) == ('', 2)
    peaks = re.search(r'training peak predicted (\d+) MiB, measured\D*(\d+)', outcome.log)
    assert 0.85 < int(peaks[2]) / int(peaks[1]) < 1.02  # the card has no cuDNN workspace


@pytest.mark.slow
@pytest.mark.parametrize(
    ('generation', 'on_misfit'), [('mmengine', 'raise'), ('mmcv1', 'raise'), ('mmcv1', 'fit')]
)
def test_it_stops_and_leaves_a_config_that_trains(trainer, too_large, generation, on_misfit):
    job = too_large(generation, on_misfit=on_misfit)
    with pytest.raises(JobFailed, match=RAN_OUT) as stopped:
        trainer.run(job)
    (child,) = job.folder.glob('work_dir/mmfit/*.py')
    assert f'written to {child}' in str(stopped.value)
    outcome = run(trainer, replace(job, config=child, options={}, folder=job.folder / 'child'))
    assert 'the worst training batch took' in outcome.log
    assert_trained_as_predicted(outcome)


@pytest.mark.slow
@pytest.mark.parametrize('generation', GENERATIONS)
def test_warn_goes_on_and_the_real_error_is_explained(trainer, too_large, generation):
    outcome = run(trainer, too_large(generation, on_misfit='warn'))
    assert outcome.out_of_memory == 'start'
    warning, report = outcome.log.split('mmfit: training ran out of GPU memory')
    assert RAN_OUT in warning
    assert 'shapes: 64x3x224x224' in report and '.jpg' in report and 'mmfit fit ' in report


@pytest.mark.slow
def test_fit_halves_the_batch(trainer, too_large):
    outcome = run(trainer, too_large('mmengine', on_misfit='fit', without=['amp', 'checkpoint']))
    assert outcome.notes[0]['batch'] == 32
    assert_trained_as_predicted(outcome)


@pytest.mark.slow
def test_fit_switches_to_amp_with_a_fresh_loss_scaler(trainer, too_large):
    job = too_large('mmengine', on_misfit='fit', without=['batch', 'checkpoint'])
    outcome = run(trainer, replace(job, capability=(7, 5)))
    (notes,) = outcome.notes
    assert (notes['batch'], notes['dtype'], notes['first_scale']) == (64, 'torch.float16', 65536)
    assert_trained_as_predicted(outcome)


@pytest.mark.slow
@pytest.mark.parametrize('generation', GENERATIONS)
def test_one_of_two_ranks_tries_sync_bn_alone(trainer, stock_config, tmp_path, generation):
    job = stock_job(stock_config, generation, 'segmentor', ranks=2, val_iterations=0)
    outcome = run(trainer, hooked(job, tmp_path))
    first, second = outcome.notes
    assert first['sync_bn'] and (first['passes'], second['passes']) == (4, 2)
    assert_trained_as_predicted(outcome)


@pytest.mark.slow
def test_two_ranks_with_sync_bn_are_fitted_live(trainer, stock_config, tmp_path):
    settings = {'options': {BATCH['mmengine']: 4}, 'ranks': 2, 'val_iterations': 0}
    mib = 2900 + CONTEXT_MIB + NCCL_MIB
    job = stock_job(stock_config, 'mmengine', 'segmentor', mib=mib, **settings)
    outcome = run(trainer, hooked(job, tmp_path, on_misfit='fit', without=['amp', 'batch']))
    assert RAN_OUT in outcome.log and 'checkpoint:' in outcome.log
    assert [notes['sync_bn'] for notes in outcome.notes] == [True, True]
    assert_trained_as_predicted(outcome)


@pytest.mark.slow
def test_gradients_in_ddps_buckets_get_no_trial(trainer, stock_config, tmp_path):
    options = {'model_wrapper_cfg.gradient_as_bucket_view': True}
    job = stock_job(stock_config, 'mmengine', 'classifier', ranks=2, options=options)
    outcome = run(trainer, hooked(job, tmp_path))
    assert 'training needs an estimated' in outcome.log and 'batch took' not in outcome.log


@pytest.mark.slow
def test_a_child_with_many_classes_passes_its_own_hook(trainer, stock_config, tmp_path):
    name = 'openimages/retinanet_r50_fpn_32xb2-1x_openimages.py'
    parent = stock_config('mmdet', 'mmengine', name)
    result = mmfit.fit(parent, gpu='gtx1650', hook=True, output=tmp_path / 'child.py')
    mib = result.after.target.card.memory_mib
    job = Job(result.output, mib=mib, capability=(7, 5), iterations=1, val_iterations=1)
    options = {'default_hooks.mmfit.image_size': 'all:1024x615', 'default_hooks.mmfit.objects': 20}
    job = replace(job, most_computed=1 << 27)  # or the card lets no score pass on the finest levels
    outcome = run(trainer, replace(job, options=options, around=f'{__file__}:as_on_a_real_card'))
    assert not outcome.out_of_memory
    took = re.search(r'the worst validation batch took ([\d.]+) GiB', outcome.log)
    assert 1 <= float(took[1]) <= result.after.val.allocated_mib / 1024
