"""Short schedules whose segments can be followed by hand. Sizes are in MiB."""

import pytest

from mmfit.core.units import MIB
from mmfit.estimation.capacity import smallest_capacity
from mmfit.estimation.schedule import Schedule


def schedule(sizes, step, start=(), optional=(), **fields):
    sizes = [size * MIB for size in sizes]
    categories = ['activations'] * len(sizes)
    return Schedule(
        [*start, *step], len(start), sizes, categories, {}, frozenset(optional), **fields
    )


def needs(*args, **kwargs):
    return smallest_capacity(schedule(*args, **kwargs)) / MIB


def test_cached_segments_are_not_needed_but_pinned_ones_are():
    assert needs([100, 200], [1, -1, 2, -2]) == 200
    assert needs([100, 4, 200], [], start=[1, -1, 2, 3]) == 300


def test_a_workspace_gives_way_on_a_full_card():
    assert needs([100, 500], [1, 2, -2], optional=[1]) == 100


def test_steps_go_on_until_the_segments_settle():
    # Two steps run in 140, but the second leaves other segments than it found, and a third fails.
    sizes, step = [40, 40, 60, 40], [2, 1, 4, -2, -1, 3, -4, -3]
    assert needs(sizes, [], start=step * 2) == 140
    assert needs(sizes, step, start=step) == 160


def test_validation_meets_the_segments_that_training_holds():
    training = schedule([100, 4], [], start=[1, -1, 2])
    assert needs([4, 300], [2, -2], start=[1]) == 320
    assert needs([4, 300], [2, -2], start=[1], training=training) == 400


def test_a_gradient_can_pin_the_segment_that_the_last_validation_left():
    # Under 400, validation has the spare 50 given back, so the new gradient takes the 300.
    for step, enough in (([2, -2], 350), ([-1, 2, 1, -2], 400)):
        training = schedule([50, 50], step, start=[1])
        assert needs([50, 300], [2, -2], start=[1], training=training) == enough


def test_validation_is_not_charged_for_what_training_needs():
    training = schedule([20, 500], [2, -2], start=[1])
    assert needs([20, 100], [2, -2], start=[1], training=training) == 120


@pytest.mark.parametrize(('optional', 'largest'), [([], 300), ([1], 100)])
def test_a_stranded_segment_is_as_large_as_the_largest_tensor(optional, largest):
    job = [100, 300], [1, 2, -2, -1]
    plain = needs(*job, optional=optional)
    assert needs(*job, optional=optional, strands_a_segment=True) == plain + largest
