"""The default answer fits 24 rows of 80 columns, and owns up to what it leaves out."""

import io
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest
from rich.cells import chop_cells

from mmfit.core.results import Change, Rejection
from mmfit.report.terminal import print_estimate, print_fit
from tests.report.sample_results import fitted, job

WORDS = ['batch', 'the', 'statistics', '模型的大小', '\x1b[2J', 'a\tb', 'one\ntwo', '/long' * 20]


@pytest.fixture
def printed(monkeypatch):
    def run(show, *arguments, terminal=True, **options):
        stream = io.StringIO()
        stream.isatty = lambda: terminal
        with monkeypatch.context() as patch:
            patch.setenv('COLUMNS', '80')
            patch.setenv('NO_COLOR', '1')
            patch.setattr('sys.stdout', stream)
            show(*arguments, **options)
        return stream.getvalue()

    return run


def rows(text):
    return sum(max(1, len(chop_cells(line, 80))) for line in text.splitlines())


def written(**fields):
    return replace(fitted(job(20000), job())[1], output=Path('job_fit.py'), **fields)


@pytest.mark.parametrize('seed', range(30))
def test_every_warning_doubt_and_change_is_shown_or_counted(printed, seed):
    rng = random.Random(seed)

    def some(mark):
        lengths = rng.choices([3, 12, 30, 200], k=rng.choice([0, 1, 3, 12]))
        return tuple(
            f'{mark}{index}: {" ".join(rng.choices(WORDS, k=length))}'
            for index, length in enumerate(lengths)
        )

    after = replace(job(), depends_on=some('Dbt'), warnings=some('Wrn'))
    changes = tuple(
        Change(why.split(':')[0], (), why.split(':')[1], rng.random() < 0.2, 900, cost)
        for why, cost in zip(some('Chg'), rng.choices(['', 'slower'], k=12))
    )
    result = written(after=after, changes=changes, notes=some('Nte'))
    both = [('doubt', 'Dbt', after.depends_on), ('warning', 'Wrn', after.warnings)]
    own = [('change', '\n  Chg', changes), ('note', 'Nte', result.notes)]
    command = 'mmfit fit job.py' + ' --import module' * rng.choice([0, 10, 200])
    for show, answer, lists in [(print_estimate, after, both), (print_fit, result, both + own)]:
        out = printed(show, answer, command, terminal=seed % 3 > 0)
        assert rows(out) <= 24 and out.startswith('Fit')
        assert 'Wrote job_fit.py' in out or show is print_estimate
        footer = ' '.join(out.partition('-v shows')[2].split())
        assert out.endswith(f'  {command}\n') or '1 command' in footer
        everything = printed(show, answer, command, verbose=True)
        for kind, mark, items in lists:
            left = re.search(rf'(\d+) (?:more )?{kind}', footer)
            assert out.count(mark) + int(left[1] if left else 0) == len(items)
            assert everything.count(mark) == len(items)


def test_many_warnings_crowd_out_neither_the_changes_nor_the_command(printed):
    warnings = tuple(f'Number {index} ' + 'is long ' * 12 for index in range(40))
    out = printed(print_fit, written(warnings=warnings), 'python tools/train.py job_fit.py')
    assert 'Results will change, because of: freeze.' in out and 'CHANGES RESULTS. Slower.' in out
    assert out.count('Warning: ') >= 5 and out.endswith('  python tools/train.py job_fit.py\n')


def test_a_long_warning_is_cut_only_where_room_is_short(printed):
    def said(repeats):
        return printed(print_estimate, replace(job(), warnings=('word ' * repeats + 'end',)), '')

    assert 'end' in said(80) and 'shortened' not in said(80)
    assert 'word [...]' in said(800) and '1 shortened line in full' in said(800)


def test_a_terminal_gets_whole_words_and_a_pipe_whole_sentences(printed):
    warning = 'statistics ' * 12 + 'end.'
    estimate = replace(job(), warnings=(warning,))
    assert max(map(len, printed(print_estimate, estimate, '').splitlines())) <= 80
    assert warning in printed(print_estimate, estimate, '', terminal=False)


def test_unused_levers_wait_for_v_and_share_their_reasons(printed):
    result = written(rejected=tuple(Rejection(name, 'It needs GPUs.') for name in 'ab'))
    assert '-v shows 2 unused levers' in printed(print_fit, result, '')
    assert '- a, b: It needs GPUs.' in printed(print_fit, result, '', verbose=True)


def test_a_dry_run_shows_the_whole_child(printed):
    text = ''.join(f'key{index} = 1\n' for index in range(40))
    assert text in printed(print_fit, replace(written(), output=None, text=text), 'mmfit fit')
