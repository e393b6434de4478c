"""Shrinking pixel sizes."""

import pytest

from mmfit.levers.sizes import Shrink


@pytest.mark.parametrize(
    ('before', 'after'),
    [
        ((1333, 800), (672, 416)),
        ([(1344, 800)], [(672, 416)]),
        ((769, 769), (385, 385)),
        ((256, -1), (128, -1)),
        ((0.08, 1.0), (0.08, 1.0)),
        (None, None),
    ],
)
def test_sizes_are_halved_to_multiples_of_the_stride(before, after):
    assert Shrink(0.5, 32).sizes(before) == after
