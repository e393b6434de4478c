"""Results at a Python prompt and in a notebook."""

from dataclasses import replace

import pytest

from mmfit.core.results import Comparison, StepFacts, TimeEstimate
from mmfit.report.comparison import ComparisonRows
from tests.report.sample_results import fitted, job, phase

ODD = '<script>alert(1)</script>'
FACTS = StepFacts(trainable=frozenset(f'layer{index}.weight' for index in range(2000)))
TRAIN = replace(phase(5000), facts=FACTS, timeline=({'parameters': 1},) * 2000)
TIME = TimeEstimate(0.31234, 11.2, 'gpu', 2)
ESTIMATE = replace(job(), config='x' * 500, train=TRAIN, time=TIME, warnings=(ODD,) * 500)
FIT = fitted(job(20000), ESTIMATE, ODD)[1]
CONFIG = replace(FIT.fitted, tree={'classes': [ODD] * 500}, warnings=(ODD,))
BARE = job(card=None, val=None)
ROW = Comparison(ODD, ESTIMATE.target.card, FIT, 6)


@pytest.mark.parametrize(
    'result',
    [FACTS, TRAIN, TIME, ESTIMATE, ESTIMATE.host, FIT, *FIT.changes, CONFIG, ROW, BARE],
    ids=lambda result: type(result).__name__,
)
def test_both_views_are_short_and_text_stays_text(result):
    assert len(repr(result)) < 200 and repr(result).startswith(type(result).__name__)
    assert len(result._repr_html_()) < 6000 and '<script' not in result._repr_html_()


def test_the_views_give_the_answer():
    assert repr(job(20000)) == (
        "Estimate(config='job.py', target.card.name='Tesla T4', verdict='no', required_mib=20000)"
    )
    assert 'warnings=<500 items>' in repr(ESTIMATE) and 'and 480 more' in ESTIMATE._repr_html_()
    assert '(saves 3.0 GiB; slower; changes results)' in FIT._repr_html_()


def test_a_comparison_is_a_list_that_shows_as_one_table():
    rows = [ROW, Comparison('b.py', ROW.card, error='It does not load.')]
    assert ComparisonRows(rows) == rows and repr(ComparisonRows(rows)) == repr(rows)
    view = ComparisonRows(rows)._repr_html_()
    assert view.count('<table') == 1 and view.count('<tr>') == 3 and '<script' not in view
    assert 'Max batch' in view and 'b.py: It does not load.' in view
    assert ComparisonRows()._repr_html_() is None
