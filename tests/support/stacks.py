"""The environments that a test can ask for with `@pytest.mark.in_stack(NAME, ...)`."""

import importlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

import pytest

from mmfit.core.job import LoadedConfig
from mmfit.stacks import Workers
from tests.support.card.runtime import CardUnavailable, card_environ

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Stack:
    generation: str
    kind: str  # 'worker', 'card', 'real' or 'venv'
    variables: Callable[[], dict] = dict  # more environment variables; called when it starts

    def launcher(self):
        """The command to which a script is appended, and its environment variables."""
        if self.kind == 'card':
            require_card()
        if self.kind in ('worker', 'card'):
            with Workers() as workers:
                layout = workers.for_config(LoadedConfig({}, 'mmdet', self.generation)).layout
            command, environ = layout.command(), layout.environ()
        else:
            python = real_python(self.generation) if self.kind == 'real' else sys.executable
            command, environ = [str(python)], {**os.environ, 'CUDA_VISIBLE_DEVICES': ''}
        if self.kind == 'card':
            environ = card_environ(command[0], devices=2, base=environ)
        return command, {**environ, **self.variables()}

    def prepare(self):
        """Runs inside the stack, before any test module is imported."""
        if self.kind == 'worker':
            from mmfit.worker.framework import import_package

            import_package('mmdet', self.generation)  # which stands in for mmcv's compiled ops
        elif self.kind == 'card':
            from tests.support.card import mmcv_ops, values

            mmcv_ops.install()
            runner = importlib.import_module(f'tests.support.card.{self.generation}_runner')
            runner.import_package('mmdet')
            values.install()


STACKS = {
    'mmengine': Stack('mmengine', 'worker'),
    'mmcv1': Stack('mmcv1', 'worker'),
    'card-mmengine': Stack('mmengine', 'card'),
    'card-mmcv1': Stack('mmcv1', 'card'),
    'real-mmengine': Stack('mmengine', 'real'),
    # torch 1.13 cannot trace, so its workers run in the Python of these tests.
    'real-mmcv1': Stack('mmcv1', 'real', lambda: {'MMFIT_PYTHON': sys.executable}),
    'venv': Stack('mmengine', 'venv'),
}


def require_card():
    try:
        card_environ(sys.executable)
    except CardUnavailable as reason:
        if os.environ.get('MMFIT_NEEDS_CARD'):
            pytest.fail(f'No simulated card: {reason}', pytrace=False)
        pytest.skip(f'No simulated card: {reason}')


def real_python(generation):
    stacks = Path(os.environ.get('MMFIT_REAL_STACKS') or ROOT / '.stacks').absolute()
    python = stacks / generation / 'bin' / 'python'
    if not python.exists():
        pytest.fail(f'{python} is missing: run tools/test.sh --real-stacks', pytrace=False)
    return python
