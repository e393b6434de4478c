"""Fixtures for the simulated card. Without one, tests skip, or fail if MMFIT_NEEDS_CARD is set."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from simulated_card.jobs import Trainer
from simulated_card.runtime import CardUnavailable, card_environ


@pytest.fixture(scope='session')
def card_python():
    try:
        card_environ(sys.executable)
    except CardUnavailable as reason:
        stop = pytest.fail if os.environ.get('MMFIT_NEEDS_CARD') else pytest.skip
        stop(f'No simulated card: {reason}')
    return sys.executable


@pytest.fixture(scope='session')
def run_on_card(card_python):
    """run_on_card(code, mib=..., capability=..., devices=...) returns what the code printed."""

    def run(code, **card):
        environ = card_environ(card_python, **card)
        options = {'cwd': Path(__file__).parent, 'capture_output': True, 'text': True}
        done = subprocess.run([card_python, '-c', code], env=environ, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope='session')
def trainer(card_python, workers):
    with Trainer(workers) as warm:
        yield warm
