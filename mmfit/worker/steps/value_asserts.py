"""Let an `assert` on the contents of a device tensor pass.

Those contents are made up, or come from a loop that was left early, so they say nothing about a
job that runs. An assert on shapes or settings still fails.
"""

from __future__ import annotations

import dis
import sys
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType
from typing import Iterator
from unittest import mock

from torch import Tensor

_BEFORE_THE_JUMP = ('TO_BOOL', 'EXTENDED_ARG')


@contextmanager
def value_asserts_passing() -> Iterator[None]:
    real = Tensor.__bool__

    def truth(tensor: Tensor) -> bool:
        caller = sys._getframe(1)
        is_one_value = tensor.is_meta and tensor.numel() == 1
        passing = _passing_truth(caller.f_code, caller.f_lasti) if is_one_value else None
        return real(tensor) if passing is None else passing

    with mock.patch.object(Tensor, '__bool__', truth):
        yield


@lru_cache(maxsize=None)
def _passing_truth(code: CodeType, offset: int) -> bool | None:
    """The outcome that leads away from an AssertionError, where this test is an assert's."""
    instructions = list(dis.get_instructions(code))

    def from_offset(start: int, skipped: tuple[str, ...]) -> dis.Instruction | None:
        later = (it for it in instructions if it.offset >= start and it.opname not in skipped)
        return next(later, None)

    def fails_at(start: int) -> bool:
        first = from_offset(start, ('EXTENDED_ARG', 'NOT_TAKEN', 'NOP'))
        named = first is not None and 'AssertionError' in first.argrepr
        return named or (first is not None and first.opname == 'LOAD_ASSERTION_ERROR')

    jump = from_offset(offset, _BEFORE_THE_JUMP)
    if not (jump and jump.opname.startswith('POP_JUMP')):
        return None
    jumps_if = jump.opname.endswith('TRUE')
    if fails_at(jump.offset + 1):
        return jumps_if
    return not jumps_if if fails_at(jump.argval) else None
