"""Which batch sizes a plan may use."""

import pytest

from mmfit.core.errors import MMFitError
from tests.planner.arithmetic_jobs import POOLED_NORM, Arithmetic, batch, fit, job, levers, why_not


def test_batch_norm_after_pooling_keeps_two_samples():
    estimator = Arithmetic(1800, facts=POOLED_NORM)
    result = fit(job(), estimator, keep_recipe=True)
    assert batch(result) == 2
    assert result.fitted.tree['train_dataloader']['drop_last']
    with pytest.raises(MMFitError, match='head.pool.bn follows global pooling'):
        fit(job(), estimator, batch=1)


def test_pyramid_pooling_refuses_a_batch_of_one(force, load_stock):
    config = load_stock('mmseg', 'mmengine', 'pspnet/pspnet_r18-d8_4xb2-80k_cityscapes-512x1024.py')
    with pytest.raises(MMFitError, match='psp_modules.* follows global pooling'):
        force(config, batch=1)


def test_keep_recipe_forbids_a_batch_that_remixes_the_data_sources():
    config = job(batch=10)
    sampler = dict(type='MultiSourceSampler', batch_size=10, source_ratio=[1, 4])
    config.tree['train_dataloader']['sampler'] = sampler
    assert fit(config, Arithmetic(2000)).changes[0].changes_results
    kept = fit(config, Arithmetic(2000), keep_recipe=True)
    assert (kept.fits, batch(kept)) == (False, 5)


@pytest.mark.parametrize(
    'size, options, why',
    [
        (16, dict(forbidden=['batch']), 'Forbidden by --without batch.'),
        (16, dict(batch=16), 'Set by --batch.'),
        (1, dict(), 'The batch is already 1.'),
    ],
)
def test_the_batch_stays_and_the_report_says_why(size, options, why):
    result = fit(job(size), Arithmetic(1800), **options)
    assert not {'batch', 'accumulate', 'lr'} & set(levers(result))
    assert why_not(result, 'batch') == why
