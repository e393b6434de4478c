"""mmfit's estimate against torch's own counters, and on a card of the size that it asks for."""

import itertools
from dataclasses import replace
from importlib.metadata import version

import pytest

from tests.support.card.cases import DETECTORS, KINDS, stock_job
from tests.support.card.estimates import allocator_mib, estimate_without_cudnn, least_allocator_mib

TORCH = '.'.join(version('torch').split('.')[:2])
DTYPES = {'mmengine': ('float32', 'float16', 'bfloat16'), 'mmcv1': ('float32', 'float16')}
VARIANTS = ('checkpointing', 'accumulation', 'freezing', 'two ranks')
EVERYDAY = {
    'mmengine-classifier-float32-plain',
    'mmengine-classifier-bfloat16-accumulation',
    'mmengine-segmentor-bfloat16-checkpointing',
    'mmengine-dense head-float16-plain',
    'mmengine-detr-float16-freezing',
    'mmcv1-classifier-float32-two ranks',
    'mmcv1-two stages-float16-plain',
}
# With the everyday cases: each kind in both generations, and each precision and variant.
IN_CI = {
    'mmengine-two stages-float32-plain',
    'mmcv1-segmentor-float32-plain',
    'mmcv1-dense head-float32-plain',
    'mmcv1-detr-float32-plain',
}


def matrix():
    """Each kind in each precision, and with each variant. The variants take turns at precision."""
    for generation, dtypes in DTYPES.items():
        for place, kind in enumerate(KINDS):
            turns = itertools.islice(itertools.cycle(dtypes), place + 1, None)
            for dtype, variant in (*((dtype, 'plain') for dtype in dtypes), *zip(turns, VARIANTS)):
                name = '-'.join((generation, kind, dtype, variant))
                tier = pytest.mark.slow if name in IN_CI else pytest.mark.exhaustive
                marks = () if name in EVERYDAY else tier
                yield pytest.param(generation, kind, dtype, variant, id=name, marks=marks)


def varied(job, generation, dtype, variant):
    if variant == 'two ranks':
        return replace(job, ranks=2, iterations=3)  # DDP builds its buckets again in the second
    options = dict(job.options)
    if variant == 'checkpointing':
        options['model.backbone.with_cp'] = True
    elif variant == 'freezing':
        options['model.backbone.frozen_stages'] = 3
    elif variant == 'accumulation':
        job = replace(job, iterations=3, epochs=2)  # the first validation meets pending gradients
        if generation == 'mmengine':
            options['optim_wrapper.accumulative_counts'] = 2
        else:
            hook = f'GradientCumulative{"Fp16" * (dtype == "float16")}OptimizerHook'
            options = {'optimizer_config.type': hook, 'optimizer_config.cumulative_iters': 2}
    return replace(job, options=options)


def assert_agree(trainer, workers, job, tolerance):
    estimate = estimate_without_cudnn(workers, job, TORCH)
    outcome = trainer.run(replace(job, mib=allocator_mib(estimate)))
    assert (outcome.out_of_memory, outcome.failed) == ('', {})
    assert estimate.train.allocated_mib == pytest.approx(outcome.train_mib, rel=tolerance)
    assert estimate.val.allocated_mib == pytest.approx(outcome.val_mib, rel=tolerance)
    # No card that is smaller than the job's peak runs it.
    assert least_allocator_mib(estimate) <= max(outcome.train_mib, outcome.val_mib)
    return estimate


def test_the_everyday_cases_exist():
    assert {case.id for case in matrix()} >= EVERYDAY | IN_CI


@pytest.mark.parametrize(('generation', 'kind', 'dtype', 'variant'), list(matrix()))
def test_a_job_allocates_the_estimate_and_runs_in_required_but_not_below_least(
    trainer, workers, stock_config, generation, kind, dtype, variant
):
    job = stock_job(stock_config, generation, kind, dtype, epochs=1 if kind in DETECTORS else 2)
    tolerance = 0.05 if kind in DETECTORS else 0.02
    assert_agree(trainer, workers, varied(job, generation, dtype, variant), tolerance)


@pytest.mark.parametrize(
    ('generation', 'feed'),
    [
        ('mmcv1', 'worst'),
        pytest.param('mmcv1', 'ordinary', marks=pytest.mark.slow),
        pytest.param('mmengine', 'ordinary', marks=pytest.mark.exhaustive),
    ],
)
@pytest.mark.slow
def test_later_validations_run_in_required(trainer, workers, stock_config, generation, feed):
    """Logits of 150 classes at a photo's own size need a segment of gigabytes, again and again."""
    classes = {f'model.{head}_head.num_classes': 150 for head in ('decode', 'auxiliary')}
    settings = {'image_size': (3000, 2000), 'feed': feed, 'epochs': 2}
    settings['val_iterations'] = 12 if feed == 'ordinary' else 1
    job = stock_job(stock_config, generation, 'segmentor', options=classes, **settings)
    estimate = assert_agree(trainer, workers, job, 0.02)
    too_small = round(1.2 * estimate.val.allocated_mib)
    assert trainer.run(replace(job, mib=too_small)).out_of_memory == 'val'


@pytest.mark.slow
@pytest.mark.parametrize('generation', DTYPES)
def test_mmsyncbn_keeps_its_normalised_input_in_fp32(trainer, workers, stock_config, generation):
    def job_with(norm):
        options = {'model.backbone.norm_cfg': {'type': norm}}
        job = stock_job(stock_config, generation, 'classifier', 'float16', options)
        return replace(job, ranks=2, iterations=3)

    usual = estimate_without_cudnn(workers, job_with('SyncBN'), TORCH).train
    wide = assert_agree(trainer, workers, job_with('MMSyncBN'), 0.02).train
    assert wide.allocated_mib > 1.2 * usual.allocated_mib
    assert wide.facts.live_batch_norms == usual.facts.live_batch_norms == 20


FEWER_COPIES = {
    'lean-optimizer': {'optim_wrapper.optimizer.foreach': False},
    'bucket-view': {'model_wrapper_cfg.gradient_as_bucket_view': True},
    'zero': {
        'optim_wrapper.optimizer.type': 'ZeroRedundancyOptimizer',
        'optim_wrapper.optimizer.optimizer_type': 'AdamW',
    },
    'accumulation': {'optim_wrapper.accumulative_counts': 2},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    'used',
    [
        'lean-optimizer+bucket-view+zero',
        *(
            pytest.param(used, marks=pytest.mark.exhaustive)
            for used in ('lean-optimizer', 'bucket-view', 'zero', 'bucket-view+accumulation')
        ),
    ],
)
def test_fewer_copies_of_the_weights_save_what_is_estimated(trainer, workers, stock_config, used):
    def job_with(*names):
        options = {'optim_wrapper.optimizer': {'_delete_': True, 'type': 'AdamW', 'lr': 1e-3}}
        options.update({'train_dataloader.batch_size': 2, 'val_dataloader.batch_size': 2})
        options['model.head.num_classes'] = 8000
        for name in names:
            for key, value in FEWER_COPIES[name].items():
                *_, last = key.split('.')
                if key.startswith('optim_wrapper.optimizer.'):
                    options['optim_wrapper.optimizer'][last] = value
                else:
                    options[key] = value
        job = stock_job(stock_config, 'mmengine', 'classifier', options=options)
        # With accumulation, the first validation then meets the gradients of half an update.
        return replace(job, ranks=2, iterations=3, epochs=2)

    usual = estimate_without_cudnn(workers, job_with(), TORCH).train
    lean = assert_agree(trainer, workers, job_with(*used.split('+')), 0.05).train
    saves = lean.allocated_mib < usual.allocated_mib - 0.2 * usual.breakdown['parameters']
    assert saves == ('accumulation' not in used)  # under no_sync(), gradients are no views
