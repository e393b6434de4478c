import io
import re
from dataclasses import replace

import pytest

from mmfit.report.console import make_console
from mmfit.report.terminal import print_estimate, print_fit
from tests.report.sample_results import fitted, job


def test_overflowing_validation_is_told_from_training_and_its_tensor_is_named(capsys):
    print_estimate(job(val=45000), '', verbose=True)
    out = capsys.readouterr().out
    assert 'It is validation, not training, that overflows' in out
    assert '900 x 3000 x 4000 float32, from upsample in Head.run' in out
    assert 'What fills the card in validation' in out
    print_estimate(job(20000, 45000), '')
    assert 'not training' not in capsys.readouterr().out


def test_the_bar_is_to_scale_and_shows_where_the_card_ends(capsys):
    print_estimate(job(2 * 14913), '', verbose=True)
    inside, beyond = re.search(r'^  \[(\S+)\](\S*)$', capsys.readouterr().out, re.M).groups()
    assert (len(inside), len(beyond), beyond.count(':')) == (30, 30, 2)


def test_when_nothing_fits_it_says_how_close_it_came_and_which_cards_would_do(capsys):
    print_fit(fitted(job(40000), job(16000))[1], '')
    out = capsys.readouterr().out
    assert out.startswith('Nothing fits 1 x Tesla T4 (14.6 GiB): at the closest, training needs')
    assert '(1.1 GiB too much)' in out
    assert 'closest plan, these would do: v100-16gb' in out
    assert 'Unchanged it needs 39.1 GiB; these would do: a100-40gb' in out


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
