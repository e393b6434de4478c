"""Fewer data loader processes."""

from dataclasses import replace

import pytest

from mmfit.config import dialect_for
from mmfit.levers.base import AlreadyApplied, Situation, Unavailable
from mmfit.levers.workers import LEVER
from tests.estimation.host_jobs import ENGINE, LEGACY, MILLION, host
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


def lever_options(config, forced=False):
    return LEVER.options(Situation(config, None, None, forced))


@pytest.mark.parametrize('config', [LEGACY, ENGINE, replace(LEGACY, package='mmdet')])
def test_each_step_of_the_lever_saves_memory_and_the_last_leaves_no_workers(config):
    fitted = [config.edited(option.change.edits) for option in lever_options(config)]
    settings = [dialect_for(each).settings() for each in fitted]
    assert [each.train_workers for each in settings] == [3, 2, 1, 0]
    assert (settings[-1].val_workers, settings[-1].persistent_workers) == (0, False)
    needs = [host(each, train=MILLION).required_mib for each in (config, *fitted)]
    assert needs == sorted(needs, reverse=True)
    assert needs[-1] < needs[0]
    with pytest.raises(Unavailable):
        lever_options(fitted[-1])


def test_the_lever_never_adds_workers_and_halves_them_when_forced():
    mildest = dialect_for(ENGINE.edited(lever_options(ENGINE)[0].change.edits)).settings()
    assert (mildest.train_workers, mildest.val_workers) == (3, 2)
    forced = ENGINE.edited(lever_options(ENGINE, forced=True)[0].change.edits)
    assert dialect_for(forced).settings().train_workers == 2
