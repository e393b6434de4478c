"""The hook's arguments."""

import pytest

from mmfit.core.errors import MMFitError
from mmfit.hooks import MMFitHook

pytestmark = pytest.mark.worker  # imports torch


@pytest.mark.parametrize(
    ('arguments', 'words'),
    [
        ({'on_misfit': 'stop'}, "'raise', 'warn' or 'fit'"),
        ({'memory': 16}, "memory='16GiB'"),
        ({'memory': 'lots'}, 'not an amount of memory'),
        ({'gpu': 'no such card'}, "memory='11GiB'"),
        ({'gpu': 't4', 'memory': '8GiB'}, 'gpu and memory both'),
        ({'host_memory': '64'}, 'host_memory'),
        ({'on_missfit': 'warn'}, 'Did you mean on_misfit'),
        ({'allow': ['amp']}, 'batch, freeze, slide, train-size, val-cap'),
        ({'without': ['chekpoint']}, 'Did you mean checkpoint'),
        ({'without': [3]}, "without=['amp']"),
        ({'allow': 'freeze', 'without': 'freeze'}, 'allow and without both'),
        ({'image_size': '4000'}, '4000x3000'),
        ({'objects': 0}, 'whole number'),
        ({'time_limit': '5min'}, 'time_limit=300'),
        *(({'time_limit': bad}, 'the seconds') for bad in (0, -1, True, float('nan'))),
        ({'config': 'missing.py'}, 'is not a file'),
    ],
)
def test_bad_arguments_fail_at_construction(arguments, words):
    with pytest.raises(MMFitError) as caught:
        MMFitHook(**arguments)
    assert str(caught.value).startswith('MMFitHook: ')
    assert words in str(caught.value)
    assert '--' not in str(caught.value)
