"""The odds of a crowded batch, against runs that are really drawn."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from mmfit.core.job import DataFacts
from mmfit.runtime.batches.object_counts import plausible_others

pytestmark = pytest.mark.worker

RANDOM = np.random.default_rng(0)
DATASETS = {
    'even': RANDOM.poisson(20, 2048),
    'like COCO': RANDOM.geometric(1 / 7, 2048),
    'long tail': RANDOM.lognormal(1.5, 1.2, 2048).astype(int),
}


def facts_of(counts, epochs=4):
    histogram = tuple(sorted(Counter(map(int, counts)).items()))
    totals = len(counts), int(sum(counts))
    facts = DataFacts(((640, 480),), int(max(counts)), '', *totals)
    return replace(facts, object_counts=(histogram,), run_samples=epochs * len(counts))


def allowed(facts, batch, distinct=True):
    return facts.objects + (batch - 1) * plausible_others(facts, batch, batch, distinct)


@pytest.mark.parametrize('name', DATASETS)
@pytest.mark.parametrize('batch', [2, 16, 64])
@pytest.mark.parametrize('counted', [True, False])
def test_few_runs_meet_a_more_crowded_batch_and_some_come_near(name, batch, counted):
    counts, random = DATASETS[name], np.random.default_rng(1)
    facts = facts_of(counts) if counted else replace(facts_of(counts), object_counts=())
    runs = [np.concatenate([random.permutation(counts) for _ in range(4)]) for _ in range(500)]
    worst = np.array([run.reshape(-1, batch).sum(1).max() for run in runs])
    assert np.mean(worst > allowed(facts, batch)) <= (0.02 if counted else 0.05)
    assert allowed(facts, batch) < (1.25 if counted else 1.8) * worst.max()


def test_a_longer_run_meets_a_more_crowded_batch():
    short, long = (facts_of(DATASETS['like COCO'], epochs) for epochs in (1, 1000))
    assert allowed(short, 8) < allowed(long, 8) < 8 * long.objects


def test_one_crowded_image_meets_itself_only_where_images_repeat():
    facts = facts_of([5] * 199 + [1000], epochs=300)
    assert allowed(facts, 2) <= 1010
    assert allowed(facts, 2, distinct=False) == 2000


def test_the_more_crowded_group_decides():
    facts = replace(facts_of([1] * 900 + [40] * 100), object_counts=(((1, 900),), ((40, 100),)))
    assert allowed(facts, 16) == 16 * 40


def test_a_bound_is_given_to_every_image_and_an_assumption_is_not():
    facts = DataFacts(((640, 480),), 50, '', objects_basis='bound')
    assert allowed(facts, 16) == 16 * 50
    assert 16 * 10 < allowed(replace(facts, objects_basis='assumed'), 16) < 16 * 35


def test_the_largest_batches_and_counts_get_an_answer():
    facts = DataFacts(((640, 480),), 10_000, '', 100_000, 20_000_000)
    assert 200 < plausible_others(facts, 160, 1280, False) < 400
