"""A phase's batches as one estimate."""

from dataclasses import replace

from mmfit.core.results import Unfollowed
from mmfit.estimation.phase import left_by, worst_of
from tests.report.sample_results import phase


def step(required, **most_mib):
    unfollowed = tuple(Unfollowed(what, most) for what, most in most_mib.items())
    return replace(phase(required), unfollowed=unfollowed)


def test_what_is_not_followed_is_bounded_over_every_batch():
    worst = worst_of([step(4000, thaw=3000), step(3000, op=None)], [step(5000, thaw=6000)])
    assert (worst.allocated_mib, worst.required_mib) == (3000, 5000)
    assert {each.what: each.most_mib for each in worst.unfollowed} == {'thaw': 6000, 'op': None}


def test_bounds_add_up():
    both = step(4000, thaw=600, op=600, harmless=0)
    assert [both.verdict(card) for card in (3999, 5199, 5200)] == ['no', 'tight', 'fits']
    assert [str(each) for each in both.could_overflow(5199)] == [
        'thaw It could add 600 MiB.',
        'op It could add 600 MiB.',
    ]


def test_validation_runs_beside_the_state_of_weights_that_may_thaw():
    thaw = Unfollowed('thaw', 9000, ('optimizer',))
    training = replace(phase(4000), unfollowed=(thaw, Unfollowed('op', 9000)))
    assert left_by(training) == [replace(thaw, most_mib=4 * training.breakdown['parameters'])]
