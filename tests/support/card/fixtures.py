"""The card's fixtures. Without a card, tests skip, or fail if MMFIT_NEEDS_CARD is set."""

import subprocess
import sys

import pytest

from tests.support.stacks import ROOT, require_card

from .jobs import Trainer
from .runtime import card_environ


@pytest.fixture(scope='session')
def card_python():
    require_card()
    return sys.executable


@pytest.fixture(scope='session')
def run_on_card(card_python):
    """run_on_card(code, mib=..., capability=..., devices=...) returns what the code printed."""

    def run(code, **card):
        environ = card_environ(card_python, **card)
        options = {'cwd': ROOT, 'capture_output': True, 'text': True}
        done = subprocess.run([card_python, '-c', code], env=environ, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope='session')
def trainer(card_python, workers):
    with Trainer(workers) as warm:
        yield warm


@pytest.fixture
def card(stack):
    """In a card's stack: its two cards, with nothing cached and the counters reset."""
    from .cards import Cards

    assert stack.kind == 'card', 'This fixture is for card-mmengine and card-mmcv1'
    cards = Cards()
    cards.reset()
    yield cards
    cards.reset()
