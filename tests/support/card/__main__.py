"""Build the simulated card for this Python's torch, or say why its tests will be skipped."""

import sys

from .runtime import CardUnavailable, card_environ

try:
    card_environ(sys.executable)
except CardUnavailable as reason:
    print(f'The tests on the simulated card cannot run: {reason}', file=sys.stderr)
