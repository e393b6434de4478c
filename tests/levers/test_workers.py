"""Fewer data loader processes."""

import pytest

from mmfit.config import dialect_for
from mmfit.levers.base import AlreadyApplied
from tests.levers.offers import offered
from tests.planner.arithmetic_jobs import Arithmetic, fit, job, levers


def test_host_ram_gets_fewer_workers_and_nothing_else():
    result = fit(job(1), Arithmetic(20000, host_limit=2700))
    assert levers(result) == ['workers'] and result.changes[0].saves_mib == 5 * 500


@pytest.mark.parametrize('generation', ['mmengine', 'mmcv1'])
def test_workers_go_one_at_a_time_and_then_nothing_is_offered(generation):
    configs = offered('workers', job(generation=generation))
    assert [dialect_for(each).settings().train_workers for each in configs] == [*range(7, -1, -1)]
    with pytest.raises(AlreadyApplied):
        offered('workers', configs[-1])
