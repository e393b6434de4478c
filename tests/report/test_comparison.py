import sys
from dataclasses import replace

from mmfit.core.results import Comparison, TimeEstimate
from mmfit.estimation.cards import find_card
from mmfit.report.comparison import comparison_page, print_comparison
from tests.planner.arithmetic_jobs import LIVE_NORM, Arithmetic, fit, job


def row(card, cost=None, **fields):
    plan = fit(job(), Arithmetic(5500, facts=LIVE_NORM))
    after = replace(plan.after, time=TimeEstimate(0.5, 100, 'gpu', 1600))
    return Comparison('job.py', find_card(card), replace(plan, after=after, **fields), 1024, cost)


def test_a_row_takes_one_line_of_80_columns(capsys, monkeypatch):
    monkeypatch.setenv('COLUMNS', '80')
    monkeypatch.setenv('NO_COLOR', '1')
    monkeypatch.setattr(sys.stdout, 'isatty', lambda: True)
    print_comparison([row('a100-80gb', 1234.5), row('t4', 0.004)])
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    assert [' '.join(line.split()) for line in lines[3:5]] == [
        'a100-80gb 5.2 GiB 1024 3,200 4.2 days 1,200 16 x 1, amp, checkpoint',
        't4 5.2 GiB 1024 3,200 4.2 days <0.01 16 x 1, amp, checkpoint',
    ]


def test_a_warning_names_its_cards_and_an_empty_column_is_left_out(capsys):
    rows = [row('t4', warnings=('All.', 'One <b>.')), row('l4', warnings=('All.',))]
    print_comparison(rows)
    out, page = capsys.readouterr().out, comparison_page(rows)
    assert 'job.py: All.' in out and 'job.py on t4: One <b>.' in out
    assert 'Cost' not in out + page and 'One &lt;b&gt;.' in page
