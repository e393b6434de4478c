"""The safety margin on top of the replay, in MiB."""

from __future__ import annotations

# Fitted to `tools/benchmark.py card`. The replay falls short where training inherits validation's
# segments: at worst by 235 MiB on 1.4 GiB, and by 9% where results are enlarged to the file's size.
_MARGIN_MIB = 300
_MARGIN_SHARE = {False: 0.05, True: 0.10}  # by whether any tensor's size varies


def margin_mib(allocated_mib: int, varying: bool) -> int:
    return _MARGIN_MIB + round(allocated_mib * _MARGIN_SHARE[varying])


def describe_margin(varying: bool) -> str:
    reason = ', as the sizes of batches or validation results vary' if varying else ''
    return f'{_MARGIN_SHARE[varying]:.0%} of allocated memory plus {_MARGIN_MIB} MiB{reason}'
