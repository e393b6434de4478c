"""The page, and that the terminal says the same."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from mmfit.report.batch_curve import BatchCurve
from mmfit.report.page import estimate_page, fit_page
from mmfit.report.terminal import print_estimate, print_fit
from tests.report.sample_results import fitted, job, phase

CURVE = BatchCurve(2, {2: 5000, 4: 9000}, {1: 'BatchNorm needs two samples.'})
ODD = '<b id="x">&amp; [red]模型[/red] :smile: \x1b[2J'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ''
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    'estimate, verdict',
    [
        (job(), 'Fits Tesla T4 (14.6 GiB): needs 4.9 GiB, with 9.7 GiB to spare.'),
        (job(14913, None), 'Fits Tesla T4 (14.6 GiB): needs 14.6 GiB, with 0 MiB to spare.'),
        (job(14914), 'Does not fit Tesla T4 (14.6 GiB): training needs 14.6 GiB (1 MiB too much).'),
        (job(card=None), 'Needs 4.9 GiB per GPU, set by training.'),
        (job(host_memory_mib=8192), 'Does not fit: host RAM needs 8.8 GiB and has 8.0 GiB.'),
    ],
)
def test_the_verdict_comes_first_and_the_next_command_last(estimate, verdict, capsys):
    print_estimate(estimate, 'mmfit fit job.py')
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[-1]) == (verdict, '  mmfit fit job.py')
    assert verdict in Page(estimate_page(estimate, CURVE, '')).text


def test_a_fit_shows_savings_the_diff_and_what_changes_results(capsys):
    config, result = fitted(job(20000), job())
    print_fit(result, '')
    assert re.search(r'freeze +3\.0 GiB +Halve it\. CHANGES RESULTS', capsys.readouterr().out)
    text = Page(fit_page(config, result, CURVE, '')).text
    for expected in ('3.0 GiB', 'changes results', '- loader.batch = 4\n+ loader.batch = 2'):
        assert expected in text
    assert 'No point at 1: BatchNorm needs two samples.' in text


def test_text_from_users_files_stays_text(capsys):
    estimate = replace(job(), config=ODD, train=phase(5000, ODD), warnings=(ODD,))
    config, result = fitted(job(20000), estimate, ODD)
    shown = ODD.replace('\x1b', '\\x1b')
    print_fit(result, ODD, verbose=True)
    out = capsys.readouterr().out
    assert out.count(shown) >= 5
    assert '\x1b' not in out
    page = Page(fit_page(config, result, CURVE, ODD))
    assert page.text.count(shown) >= 5
    assert not page.attributes & {'id', 'src', 'href'}
    assert not page.tags & {'script', 'link', 'img'}
