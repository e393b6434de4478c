"""The planner's choices, on jobs whose every plan can be worked out by hand."""

import itertools
import random
import statistics

import pytest

from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError
from mmfit.core.tree import Edit, lookup
from tests.planner.arithmetic_jobs import (
    LIVE_NORM,
    Arithmetic,
    batch,
    crash_with,
    fit,
    job,
    levers,
    why_not,
)


def best_by_enumeration(estimator, size, doubtful):
    def fits(*point):
        return estimator.cost(*point)[0] <= estimator.limit

    def needed(batch, amp, checkpoint):
        less = [(size, amp, checkpoint), (batch, False, checkpoint), (batch, amp, False)]
        return not any(fits(*point) for point in less if point != (batch, amp, checkpoint))

    def harm(point):
        norm_batch = min(point[0], 16) if estimator.facts.live_batch_norms else 0
        return -norm_batch, doubtful and point[1], estimator.cost(*point)[1] / point[0]

    sizes = [each for each in range(1, size + 1) if size % each == 0]
    points = itertools.product(sizes, (False, True), (False, True))
    return min(
        (point for point in points if fits(*point) and needed(*point)), key=harm, default=None
    )


def test_the_plan_is_the_one_that_enumeration_finds_in_a_few_traces():
    rng, traces = random.Random(0), []
    for _ in range(100):
        size, doubtful = rng.choice((1, 2, 8, 32, 48, 256)), rng.random() < 0.5
        estimator = Arithmetic(
            0,
            weights=rng.randint(100, 3000),
            per_sample=rng.randint(4000, 30000) // size,
            per_val_sample=0,
            amp_share=rng.uniform(0.5, 0.9),
            checkpoint_share=rng.uniform(0.1, 0.9),
            **(dict(facts=LIVE_NORM) if rng.random() < 0.5 else {}),
        )
        estimator.limit = round(estimator.cost(size, False, False)[0] * rng.uniform(0.1, 1.1))
        config = job(size, 'NovelHead' if doubtful else 'RetinaHead')
        result = fit(config, estimator, keep_recipe=True)

        found = (batch(result), 'amp' in levers(result), 'checkpoint' in levers(result))
        assert (found if result.fits else None) == best_by_enumeration(estimator, size, doubtful)
        assert batch(result) * dialect_for(result.fitted).settings().accumulation == size
        traces.append(len(estimator.traced))
    assert statistics.median(traces) <= 5


def test_a_config_that_fits_costs_no_further_trace():
    estimator = Arithmetic(20000)
    result = fit(job(), estimator)
    assert (result.changes, result.rejected, len(estimator.traced)) == ((), (), 1)


def test_each_lever_is_priced_against_the_plan_without_it():
    result = fit(job(), Arithmetic(5500, facts=LIVE_NORM))
    assert {change.lever: change.saves_mib for change in result.changes} == {
        'amp': 16000 * 0.4 - 3840,
        'checkpoint': 16000 * 0.6 - 3840,
    }
    assert result.changes[0].cost == 'about 60% less time'
    assert '20% more' in result.changes[1].cost
    assert 'BatchNorm keeps its batch of 16' in why_not(result, 'batch')


def test_checkpointing_comes_before_amp_that_is_not_known_to_be_safe():
    estimator = Arithmetic(11500, facts=LIVE_NORM)
    assert levers(fit(job(head='RetinaHead'), estimator)) == ['amp']
    assert levers(fit(job(head='NovelHead'), estimator)) == ['checkpoint']


def test_a_lever_that_crashes_the_model_is_rejected_or_if_forced_refused():
    estimator = Arithmetic(8000, facts=LIVE_NORM, spoil=crash_with('with_cp'))
    result = fit(job(), estimator)
    assert levers(result) == ['batch', 'accumulate', 'amp']
    assert 'not welcome' in why_not(result, 'checkpoint')
    with pytest.raises(MMFitError, match='--with checkpoint cannot be applied.*not welcome'):
        fit(job(), estimator, forced=['checkpoint'])


@pytest.mark.parametrize(
    'limit, frozen, shrunk', [(1740, 0, False), (1700, 2, False), (1600, 0, True), (1545, 3, True)]
)
def test_results_change_last_and_no_more_than_needed(limit, frozen, shrunk):
    result = fit(job(1), Arithmetic(limit, per_val_sample=0))
    assert result.fits
    assert lookup(result.fitted.tree, 'model', 'backbone', 'frozen_stages', default=0) == frozen
    assert ('train-size' in levers(result)) == shrunk
    marked = {change.lever for change in result.changes if change.changes_results}
    assert marked == {'freeze', 'train-size'} & set(levers(result))


def test_a_backbone_that_is_frozen_already_is_not_said_to_need_no_freezing():
    config = job().edited([Edit(('model', 'backbone', 'frozen_stages'), 4)])
    result = fit(config, Arithmetic(9000))
    assert why_not(result, 'freeze').startswith('Nothing more needs freezing')
    assert why_not(result, 'train-size').startswith('Not needed')


def test_when_nothing_fits_the_closest_plan_is_found_quickly():
    estimator = Arithmetic(1400)
    result = fit(job(256), estimator, keep_recipe=True)
    assert not result.fits and result.after.train.required_mib == 1500 + 1000 * 0.6 * 0.4
    assert '--keep-recipe' in why_not(result, 'freeze') and len(estimator.traced) == 2


@pytest.mark.parametrize('limit', [1400, 3000, 8000])
def test_a_lever_that_keep_recipe_forbids_is_never_called_too_weak(limit):
    result = fit(job(8), Arithmetic(limit), keep_recipe=True)
    assert all('--keep-recipe' in why_not(result, lever) for lever in ('freeze', 'train-size'))


def test_validation_gives_up_its_batch_before_its_resolution():
    config = job(1, val_batch=32)
    smaller = fit(config, Arithmetic(4000, per_val_sample=500))
    assert levers(smaller) == ['val-batch']
    assert dialect_for(smaller.fitted).settings().val_batch == 4
    assert levers(fit(config, Arithmetic(4000, per_val_sample=3000))) == ['val-batch', 'val-cap']


@pytest.mark.parametrize(
    'options, expected, size',
    [
        (dict(forced=['batch']), ['batch', 'accumulate'], 8),
        (dict(forced=['accumulate']), ['batch', 'accumulate'], 8),
        (dict(forced=['lr'], batch=4), ['batch', 'lr'], 4),
        (dict(forbidden=['accumulate'], batch=4), ['batch', 'lr'], 4),
        (dict(batch=3), ['batch', 'accumulate', 'lr'], 3),
        (dict(forced=['checkpoint', 'amp']), ['amp', 'checkpoint'], 16),
        (dict(base_batch=64), ['accumulate'], 16),
        (dict(hook=True), ['hook'], 16),
    ],
)
def test_wishes_hold_on_a_card_with_room(options, expected, size):
    result = fit(job(), Arithmetic(20000), **options)
    assert (levers(result), batch(result)) == (expected, size)


def test_forcing_what_is_already_on_is_a_warning():
    fitted = fit(job(), Arithmetic(20000), forced=['amp', 'checkpoint'], hook=True).fitted
    again = fit(fitted, Arithmetic(20000), forced=['amp', 'checkpoint'], hook=True)
    assert again.changes == () and len(again.warnings) == 2


@pytest.mark.parametrize(
    'options', [dict(batch=2, forbidden=['batch']), dict(forced=['freeze'], keep_recipe=True)]
)
def test_contradictions_are_refused_before_any_trace(options):
    estimator = Arithmetic(20000)
    with pytest.raises(MMFitError, match='Drop one'):
        fit(job(), estimator, **options)
    assert not estimator.traced


@pytest.mark.parametrize('lever', ['workers', 'val-batch', 'val-cap'])
def test_training_is_fitted_beside_a_forced_lever_for_another_part(lever):
    config = job(val_batch=4)
    alone = fit(config, Arithmetic(8000))
    result = fit(config, Arithmetic(8000), forced=[lever])
    assert result.fits and levers(result) == [*levers(alone), lever]


def test_results_are_changed_only_for_a_shortage_beyond_doubt():
    harmless = Arithmetic(0).cost(1, amp=True, checkpoint=True)[0]
    certain = fit(job(), Arithmetic(harmless - 50, doubt=49))
    assert certain.fits and 'freeze' in levers(certain)

    in_doubt = Arithmetic(harmless - 50, doubt=50)
    withheld = fit(job(), in_doubt)
    assert (withheld.after.verdict, withheld.usable) == ('tight', False)
    assert not any(change.changes_results for change in withheld.changes)
    assert '--with freeze' in why_not(withheld, 'freeze')
    accepted = fit(job(), in_doubt, allow_tight=True)
    assert accepted.usable and not accepted.fits and levers(accepted) == levers(withheld)
    for wish in (dict(forced=['freeze']), dict(ran_short=frozenset({'train'}))):
        assert levers(fit(job(), in_doubt, **wish)) == levers(certain)


def test_a_second_harmful_lever_is_not_spent_on_a_doubt_either():
    frozen = Arithmetic(0).cost(1, amp=True, checkpoint=True, frozen=4)[0]
    per_side = fit(job(), Arithmetic(1510), forbidden=['freeze']).after.train.required_mib
    limit = min(frozen, per_side) - 5
    assert {'freeze', 'train-size'} <= set(levers(fit(job(), Arithmetic(limit))))
    result = fit(job(), Arithmetic(limit, doubt=10, per_val_sample=0))
    assert result.after.verdict == 'tight'
    assert sum(change.changes_results for change in result.changes) == 1


def test_validation_is_capped_only_for_a_shortage_beyond_doubt():
    def fitted(doubt):
        return fit(job(batch=1), Arithmetic(9000, per_val_sample=8000, amp_share=1, doubt=doubt))

    assert 'val-cap' in levers(fitted(499))
    assert 'val-cap' not in levers(fitted(500)) and fitted(500).after.verdict == 'tight'
