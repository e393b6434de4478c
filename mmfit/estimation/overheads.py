"""What a card must hold besides the allocator's segments, in MiB."""

from __future__ import annotations

_MARGIN_MIB = 150
# By whether shapes vary, which leaves slivers that one batch's replay cannot show.
_MARGIN_SHARE = {False: 0.05, True: 0.10}


def margin_mib(allocated_mib: int, varying: bool) -> int:
    return _MARGIN_MIB + round(allocated_mib * _MARGIN_SHARE[varying])


def describe_margin(varying: bool) -> str:
    reason = ', as batch shapes vary' if varying else ''
    return f'{_MARGIN_SHARE[varying]:.0%} of allocated memory plus {_MARGIN_MIB} MiB{reason}'
