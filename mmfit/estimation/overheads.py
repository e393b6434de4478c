"""The safety margin on top of the replay, in MiB."""

from __future__ import annotations

# Fitted to `tools/benchmark.py card`. The replay falls short where training inherits validation's
# segments, most where results are enlarged to the file's size. docs/accuracy.md has the figures.
_MARGIN_MIB = 300
_MARGIN_SHARE = {False: 0.05, True: 0.10}  # by whether any tensor's size varies
_UNSEEN_SHARE = 0.10  # an allowance, not a fit: a survey of real samples can miss the largest


def margin_mib(allocated_mib: int, varying: bool, may_miss: bool = False) -> int:
    return _MARGIN_MIB + round(allocated_mib * _share(varying, may_miss))


def describe_margin(varying: bool, may_miss: bool = False) -> str:
    reason = ', as the sizes of batches or validation results vary' if varying else ''
    if may_miss:
        reason = ', as the real samples vary in size and a larger one may not have been seen'
    return f'{_share(varying, may_miss):.0%} of allocated memory plus {_MARGIN_MIB} MiB{reason}'


def _share(varying: bool, may_miss: bool) -> float:
    return _MARGIN_SHARE[varying] + _UNSEEN_SHARE * may_miss
