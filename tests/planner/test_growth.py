"""A larger batch: in the place of accumulation, for --fastest and for --batch max."""

import itertools
import random
from dataclasses import replace

import pytest

from mmfit.config import dialect_for
from tests.planner.arithmetic_jobs import LIVE_NORM, Arithmetic, batch, fit, job, levers


def shape(result):
    return batch(result), dialect_for(result.fitted).settings().accumulation


@pytest.mark.parametrize(('limit', 'wanted'), [(80000, (16, 1)), (10000, (8, 2)), (4000, (2, 8))])
def test_a_larger_batch_comes_before_accumulation(limit, wanted):
    assert shape(fit(job(2), Arithmetic(limit), base_batch=16)) == wanted


def test_the_room_is_kept_where_the_objects_are_a_guess():
    estimator = Arithmetic(80000)
    known = estimator.data(None, 'train')
    estimator.data = lambda config, phase: replace(known, objects_basis='assumed')
    assert shape(fit(job(2), estimator, base_batch=16)) == (2, 8)


@pytest.mark.parametrize('limit', [2400, 2500, 9999, 38500, 90000])
def test_batch_max_is_the_largest_that_fits_and_takes_few_traces(limit):
    estimator = Arithmetic(limit)
    result = fit(job(4), estimator, largest_batch=True)
    assert result.fits and batch(result) == max(1, (limit - 1500) // 1000)
    assert len(estimator.traced) <= 7


def test_a_batch_beyond_the_recipes_total_is_warned_of():
    result = fit(job(4), Arithmetic(38500), largest_batch=True)
    assert any('recipe' in warning for warning in result.warnings)


@pytest.mark.parametrize(('head', 'wanted'), [('RetinaHead', ['amp']), ('NovelHead', [])])
def test_fastest_takes_amp_only_where_it_leaves_no_doubt(head, wanted):
    assert levers(fit(job(head=head), Arithmetic(80000), fastest=True)) == wanted


@pytest.mark.parametrize(('synced', 'wanted'), [(False, (16, True)), (True, (8, False))])
def test_batch_norm_needs_sixteen_samples_in_its_statistics(synced, wanted):
    estimator = Arithmetic(10000, gpus=4, facts=replace(LIVE_NORM, synced_batch_norms=synced))
    result = fit(job(256), estimator, forbidden=['amp'], base_batch=1024)
    assert (batch(result), 'checkpoint' in levers(result)) == wanted


@pytest.mark.parametrize('wish', [dict(forbidden=['accumulate']), dict(forced=['lr'])])
def test_whoever_asks_for_a_scaled_lr_keeps_the_batch(wish):
    result = fit(job(2), Arithmetic(80000), base_batch=16, fastest=True, **wish)
    assert shape(result) == (2, 1) and 'lr' in levers(result)


def test_the_batch_never_outgrows_the_dataset_and_a_good_share_is_warned_of():
    estimator = Arithmetic(80000)
    known = estimator.data(None, 'train')
    estimator.data = lambda config, phase: replace(known, images=12)
    result = fit(job(2), estimator, base_batch=16)
    assert shape(result) == (8, 2) and '8 of the 12 images' in ' '.join(result.warnings)


def test_the_fastest_plan_is_the_one_that_enumeration_finds():
    rng = random.Random(0)
    for _ in range(60):
        size, total = rng.choice((1, 2, 8)), rng.choice((8, 32))
        estimator = Arithmetic(rng.randint(2000, 40000), per_val_sample=0)
        result = fit(job(size), estimator, base_batch=total, fastest=True, keep_recipe=True)
        sizes = [each for each in range(1, total + 1) if total % each == 0]
        points = itertools.product(sizes, (False, True), (False, True))
        costs = ((*estimator.cost(*point), point) for point in points)
        fitting = [(time / point[0], point) for mib, time, point in costs if mib <= estimator.limit]
        found = (batch(result), 'amp' in levers(result), 'checkpoint' in levers(result))
        assert found == min(fitting)[1]
