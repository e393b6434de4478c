import io
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from mmfit.core.job import LoadedConfig, Target
from mmfit.core.results import Change, Estimate, FitResult, HostEstimate, PhaseEstimate, TensorUse
from mmfit.core.tree import Edit
from mmfit.estimation.cards import find_card
from mmfit.report.batch_curve import BatchCurve
from mmfit.report.config_diff import config_diff
from mmfit.report.console import make_console
from mmfit.report.other_cards import cards_that_hold
from mmfit.report.page import estimate_page, fit_page
from mmfit.report.terminal import print_estimate, print_fit

CURVE = BatchCurve(2, {2: 5000, 4: 9000}, {1: 'BatchNorm needs two samples.'})
ODD = '<b id="x">&amp; [red]模型[/red] :smile: \x1b[2J'


def phase(required, module='backbone'):
    breakdown = {'parameters': 200, 'a new category': required - 1200}
    masks = TensorUse(required - 1200, (900, 3000, 4000), 'float32', 'upsample', module, 'Head.run')
    return PhaseEstimate(
        allocated_mib=required - 1000,
        required_mib=required,
        input_shape=(2, 3, 800, 1344),
        breakdown=breakdown,
        overheads={'context': 600, 'margin': 400},
        modules=((module, required - 1200),),
        tensors=(masks,),
        timeline=({'parameters': 200}, breakdown, {'parameters': 200, 'passing': 10}),
    )


def job(train=5000, val=2000, **target):
    target = Target(**{'card': find_card('t4'), 'torch': (2, 1), **target})
    val = val and phase(val)
    return Estimate('job.py', 'mmdet', 'mmengine', target, phase(train), val, HostEstimate(9000))


def fitted(before, after, why='Halve it.'):
    config = LoadedConfig({'loader': {'batch': 4}}, 'mmdet', 'mmengine')
    change = Change('freeze', (Edit(('loader', 'batch'), 2),), why, True, 3072, 'slower')
    return config, FitResult(before, after, (change,), config.edited(change.edits), text=why)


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


def test_overflowing_validation_is_told_from_training_and_its_tensor_is_named(capsys):
    print_estimate(job(val=45000), '')
    out = capsys.readouterr().out
    assert 'It is validation, not training, that overflows' in out
    assert '900 x 3000 x 4000 float32, from upsample in Head.run' in out
    assert 'What fills the card in validation' in out
    print_estimate(job(20000, 45000), '')
    assert 'not training' not in capsys.readouterr().out


def test_the_bar_is_to_scale_and_shows_where_the_card_ends(capsys):
    print_estimate(job(2 * 14913), '')
    inside, beyond = re.search(r'^  \[(\S+)\](\S*)$', capsys.readouterr().out, re.M).groups()
    assert (len(inside), len(beyond), beyond.count(':')) == (30, 30, 2)


def test_when_nothing_fits_it_says_how_close_it_came_and_which_cards_would_do(capsys):
    print_fit(fitted(job(40000), job(16000))[1], '')
    out = capsys.readouterr().out
    assert out.startswith('Nothing fits 1 x Tesla T4 (14.6 GiB): at the closest, training needs')
    assert '(1.1 GiB too much)' in out
    assert 'closest plan, these would do: v100-16gb' in out
    assert 'Unchanged it needs 39.1 GiB; these would do: a100-40gb' in out


def test_another_card_is_judged_with_its_own_context():
    # On torch 1.6 an Ampere card's context is far larger than the 600 MiB in this job's figure.
    on_old_torch = job(22000, torch=(1, 6))
    assert find_card('a10') in cards_that_hold(job(22000))
    assert find_card('a10') not in cards_that_hold(on_old_torch)
    assert cards_that_hold(job(10**6)) == []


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
    print_fit(result, ODD)
    out = capsys.readouterr().out
    assert out.count(shown) >= 5
    assert '\x1b' not in out
    page = Page(fit_page(config, result, CURVE, ODD))
    assert page.text.count(shown) >= 5
    assert not page.attributes & {'id', 'src', 'href'}
    assert not page.tags & {'script', 'link', 'img'}


def test_an_ascii_terminal_still_gets_its_report(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding='ascii')
    monkeypatch.setattr('sys.stdout', stream)
    print_estimate(replace(job(), config='模型.py'), '')
    assert b'\\u6a21\\u578b.py' in stream.buffer.getvalue()


@pytest.mark.parametrize(
    'terminal, no_color, styled', [(True, '', True), (True, '1', False), (False, '', False)]
)
def test_only_a_terminal_without_no_color_is_styled(terminal, no_color, styled, monkeypatch):
    monkeypatch.setenv('TERM', 'xterm')
    monkeypatch.setenv('NO_COLOR', no_color)
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    make_console(stream).print('fits', style='bold green')
    assert ('\x1b' in stream.getvalue()) == styled


def test_the_diff_names_the_deepest_keys():
    old = {'steps': [{'end': 5}, {'end': 9}], 'scale': (8, 8), 'gone': 1}
    new = {'steps': [{'end': 10}, {'end': 9}, {'type': 'Cap'}], 'scale': (4, 4)}
    assert list(config_diff(old, new)) == [
        '- steps.0.end = 5',
        '+ steps.0.end = 10',
        "+ steps.2 = dict(type='Cap')",
        '- scale = (8, 8)',
        '+ scale = (4, 4)',
        '- gone = 1',
    ]
