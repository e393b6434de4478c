from mmfit.estimation.cards import find_card
from mmfit.report.other_cards import cards_that_hold
from tests.report.sample_results import job


def test_another_card_is_judged_with_its_own_context():
    # On torch 1.6 an Ampere card's context is far larger than the 600 MiB in this job's figure.
    on_old_torch = job(22000, torch=(1, 6))
    assert find_card('a10') in cards_that_hold(job(22000))
    assert find_card('a10') not in cards_that_hold(on_old_torch)
    assert cards_that_hold(job(10**6)) == []
