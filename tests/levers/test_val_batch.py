"""Validating fewer images at a time."""

import pytest

from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError
from mmfit.levers.base import AlreadyApplied
from tests.levers.offers import offered
from tests.planner.arithmetic_jobs import Arithmetic, fit, job


def test_the_batch_is_halved_down_to_one_and_training_keeps_its_own():
    settings = [dialect_for(each).settings() for each in offered('val-batch', job(val_batch=12))]
    assert [(each.train_batch, each.val_batch) for each in settings] == [(16, 6), (16, 3), (16, 1)]


@pytest.mark.parametrize(
    'config, refusal, why',
    [
        (job(val_batch=1), AlreadyApplied, 'one image'),
    ],
)
def test_nothing_is_offered(config, refusal, why):
    with pytest.raises(refusal, match=why) as raised:
        offered('val-batch', config)
    assert raised.type is refusal


@pytest.mark.parametrize('lever', ['val-batch', 'val-cap'])
def test_a_config_without_validation_is_left_alone(lever):
    class TrainsOnly(Arithmetic):
        def val(self, config):
            return None

    with pytest.raises(MMFitError, match='has no validation'):
        fit(job(val_dataloader=None, val_cfg=None), TrainsOnly(20000), forced=[lever])
