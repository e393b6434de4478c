"""lean-optimizer, bucket-view and zero. tests/card checks their savings."""

import pytest

from mmfit.config import dialect_for
from mmfit.config.lint import lint
from mmfit.core.errors import MMFitError
from mmfit.core.job import Target
from mmfit.estimation.estimator import Estimator
from mmfit.levers.base import AlreadyApplied, Unavailable
from tests.levers.offers import offered
from tests.planner.arithmetic_jobs import Arithmetic, fit, job, why_not
from tests.planner.small_configs import VIT, classifier

ZERO = dict(type='ZeroRedundancyOptimizer', optimizer_type='AdamW', lr=0.1)


def wrapping(optimizer, **others):
    return job(optim_wrapper=dict(optimizer=optimizer, **others))


@pytest.mark.parametrize(
    ('lever', 'config', 'gpus', 'kind', 'reason'),
    [
        ('lean-optimizer', wrapping(dict(type='AdamW', fused=True)), 1, AlreadyApplied, 'already'),
        ('lean-optimizer', wrapping(dict(type='Lamb')), 1, Unavailable, 'one of SGD'),
        ('bucket-view', job(), 1, Unavailable, 'several GPUs'),
        ('bucket-view', job(generation='mmcv1'), 2, Unavailable, 'no such option'),
        ('bucket-view', job(model_wrapper_cfg=dict(type='Mine')), 2, Unavailable, 'no such'),
        ('zero', job(), 1, Unavailable, 'several GPUs'),
        ('zero', job(generation='mmcv1'), 8, Unavailable, 'no sharded optimizer'),
        ('zero', wrapping(ZERO), 8, AlreadyApplied, 'already'),
        ('zero', wrapping(dict(type='SGD'), constructor='Mine'), 8, Unavailable, 'Mine may not'),
    ],
)
def test_what_they_leave_alone(lever, config, gpus, kind, reason):
    with pytest.raises(kind, match=reason):
        offered(lever, config, gpus)


def test_they_are_not_tried_on_a_model_whose_weights_are_small():
    result = fit(job(), Arithmetic(8000, weights=50, gpus=8))
    assert why_not(result, 'bucket-view').startswith('It could save only')


def test_bucket_view_keeps_the_arguments_that_the_runner_would_have_passed():
    (child,) = offered('bucket-view', job(find_unused_parameters=True), gpus=2)
    settings = dialect_for(child).settings()
    assert settings.bucket_view and settings.find_unused_parameters
    assert child.tree['model_wrapper_cfg']['broadcast_buffers'] is False


def test_zero_without_its_hook_gets_a_warning():
    (child,) = offered('zero', job(), gpus=8)
    assert lint(child) == ()
    assert 'stalls at the first checkpoint' in lint(wrapping(ZERO))[0]


def test_each_optimizer_gets_its_own_figure_or_is_refused_by_name(workers):
    estimator = Estimator(workers, Target(gpus=4))
    wide = {**VIT, 'arch': {**VIT['arch'], 'embed_dims': 512, 'feedforward_channels': 2048}}

    def config(optimizer, **others):
        tree = classifier(wide, 512, batch=64, neck=None, **others)
        return workers.adopt({**tree, 'optim_wrapper': dict(optimizer=optimizer)})

    def copies(optimizer):
        parts = estimator.train(config(optimizer)).breakdown
        return parts['optimizer'] / parts['parameters']

    assert copies(ZERO) == pytest.approx(2 / 4, rel=0.1)
    assert copies(dict(type='AdamW8bit', lr=0.1)) == pytest.approx(2 / 4, rel=0.1)
    assert copies(dict(type='AdamW', lr=0.1, fused=True)) == pytest.approx(2, rel=0.1)
    with pytest.raises(MMFitError, match='under DeepSpeed'):
        estimator.estimate(config(ZERO, strategy=dict(type='DeepSpeedStrategy')))
