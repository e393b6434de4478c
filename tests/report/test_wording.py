"""No line contradicts the plan, and times read as people say them."""

from dataclasses import replace

import pytest

from mmfit.core.results import TimeEstimate
from mmfit.report.terminal import print_fit
from mmfit.report.time_words import time_lines
from mmfit.report.wording import fit_verdict
from tests.planner.arithmetic_jobs import Arithmetic, fit, why_not
from tests.planner.arithmetic_jobs import job as config
from tests.report.sample_results import fitted, job


@pytest.mark.parametrize(
    'was, now, words',
    [
        (20000, 5000, 'needs 4.9 GiB, was 19.5 GiB'),
        (8290, 8200, 'needs 8.0 GiB, about as before'),
        (8200, 8200, 'needs 8.0 GiB, as before'),
        (5000, 9000, 'needs 8.8 GiB, up from 4.9 GiB'),
        (14920, 14910, 'needs 14910 MiB, was 14920 MiB'),  # little, but it is what made it fit
    ],
)
def test_only_a_real_saving_is_claimed(was, now, words):
    assert fit_verdict(fitted(job(was), job(now))[1]).headline.endswith(f': {words}.')


def test_a_gain_is_not_called_a_cost(capsys):
    print_fit(fit(config(), Arithmetic(11500)), '')
    out = capsys.readouterr().out
    assert '% less time.' in out and 'Cost' not in out


def test_a_lever_that_the_config_has_is_not_called_unneeded():
    half = config(optim_wrapper=dict(type='AmpOptimWrapper', optimizer=dict(type='SGD', lr=0.02)))
    half.tree['model']['backbone']['with_cp'] = True
    result = fit(half, Arithmetic(4000))
    assert result.fits
    assert all('already' in why_not(result, lever) for lever in ('amp', 'checkpoint'))


@pytest.mark.parametrize(
    'iteration_s, hours, words',
    [
        (0.0031, 0.0003, '3.1 ms an iteration, and under a minute in all.'),
        (0.5, 0.25, '0.5 s an iteration, and 15 min in all (likely 12 to 24 min).'),
        (3.3, 120, '3.3 s an iteration, and 5 days in all (likely 4 to 8 days).'),
        (0.05, None, '50 ms an iteration (likely 40 to 80 ms).'),
    ],
)
def test_times(iteration_s, hours, words, monkeypatch):
    monkeypatch.setattr('mmfit.report.time_words.LIKELY_RANGE', (0.8, 1.6))
    estimate = replace(job(), time=TimeEstimate(iteration_s, hours, 'gpu', 2))
    assert time_lines(estimate) == [f'Time: about {words}']
