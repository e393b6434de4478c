"""Matching boxes on the CPU."""

import pytest

from mmfit.core.job import Card, Target, Workload
from mmfit.core.results import FitOptions
from mmfit.core.tree import Edit
from mmfit.estimation.estimator import Estimator
from mmfit.levers.base import AlreadyApplied, Unavailable
from mmfit.planner.search import plan
from tests.levers.offers import change, offered
from tests.planner.arithmetic_jobs import job


def assigning(**assigner):
    return job(model=dict(train_cfg=dict(assigner=assigner)))


@pytest.mark.slow
def test_a_crowded_image_is_assigned_on_the_cpu(workers, load_stock):
    config = load_stock('mmdet', 'mmengine', 'retinanet/retinanet_r18_fpn_1x_coco.py')
    config = config.edited([Edit(('val_dataloader',), None), Edit(('val_cfg',), None)])
    estimator = Estimator(workers, Target(Card('card', 6000, (8, 6)), 8), Workload(objects=1000))
    result = plan(config, estimator, FitOptions(keep_recipe=True))
    assert result.fits
    assert change(result, 'assign-on-cpu').keys == ('model.train_cfg.assigner.gpu_assign_thr',)


def test_the_threshold_is_a_quarter_of_the_most_objects():
    (config,) = offered('assign-on-cpu', assigning(type='MaxIoUAssigner'))
    assert config.tree['model']['train_cfg']['assigner']['gpu_assign_thr'] == 10 // 4


@pytest.mark.parametrize(
    'config, refusal, why',
    [
        (assigning(type='ATSSAssigner'), Unavailable, 'MaxIoU family'),
        (assigning(type='MaxIoUAssigner', gpu_assign_thr=1), AlreadyApplied, 'already'),
    ],
)
def test_nothing_is_offered(config, refusal, why):
    with pytest.raises(refusal, match=why) as raised:
        offered('assign-on-cpu', config)
    assert raised.type is refusal
