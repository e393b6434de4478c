"""The safety margin on top of the replay, in MiB."""

from __future__ import annotations

# Measured with `tools/benchmark.py card`. With fixed shapes the replay falls short where training
# inherits validation's segments: at worst by 217 MiB on 0.9 GiB, and by 636 MiB on 6.9 GiB.
_MARGIN_MIB = 300
# By whether shapes vary. Over 200 varying batches, the worst job needed 8% more than the replay.
_MARGIN_SHARE = {False: 0.05, True: 0.08}


def margin_mib(allocated_mib: int, varying: bool) -> int:
    return _MARGIN_MIB + round(allocated_mib * _MARGIN_SHARE[varying])


def describe_margin(varying: bool) -> str:
    reason = ', as batch shapes vary' if varying else ''
    return f'{_MARGIN_SHARE[varying]:.0%} of allocated memory plus {_MARGIN_MIB} MiB{reason}'
