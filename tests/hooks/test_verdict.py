"""The command that the hook suggests."""

import shlex
from pathlib import Path

import pytest

from mmfit.hooks.verdict import Verdict

pytestmark = pytest.mark.worker  # imports torch


@pytest.mark.parametrize(
    ('short', 'required', 'options'),
    [
        (None, 9000, '--memory 10000MiB --gpus 4'),
        ('train', 12_000, '--memory 10000MiB --gpus 4'),
        ('train', 9000, '--memory 7650MiB --gpus 4'),  # or `fit` would change nothing
        ('val', 9000, '--memory 10000MiB --gpus 4 --with val-cap'),
    ],
)
def test_the_command_asks_for_less_where_the_estimate_was_too_low(short, required, options):
    path = Path("my configs/it's.py")
    verdict = Verdict(required={short: required}, card_mib=10_000, config=path, gpus=4)
    expected = ['mmfit', 'fit', str(path), *options.split()]
    assert shlex.split(verdict.command(short)) == expected
