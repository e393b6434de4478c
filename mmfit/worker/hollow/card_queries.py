"""Answers for code that asks `torch.cuda` about its card, or orders work on it."""

from __future__ import annotations

import os
import sys
from contextlib import nullcontext
from types import FrameType
from typing import Any, Callable

from mmfit.core.units import MIB
from mmfit.worker.missing.imports import is_model_code, is_project
from mmfit.worker.missing.stand_ins import is_importing
from mmfit.worker.steps.influence import callers, matters

CLAIMED_BYTES = 80 * 1024 * MIB  # a trace serves cards of every size
CLAIMED_NAME = 'NVIDIA GPU'
_NATIVE_BF16 = (8, 0)
_EMULATES_BF16 = (2, 3)

capability, torch_version = (8, 0), (2, 1)  # of the job that the current trace is for
# Code may keep an answer for good, so none of these is ever cleared.
relied_on: set[str] = set()  # which of the two names above
capability_was_read = False  # by any code or rule; until then a trace holds for every card
told_at_import: dict[str, tuple[int, int]] = {}  # by the file that asked; it cannot ask again
invented: dict[tuple[str, str], bool] = {}  # a file and what it asked for: only while imported?


def ignore(*args: Any, **kwargs: Any) -> None:
    return None


class _Inert:
    """A stream, an event or a device context. Everything runs in order on one stream."""

    cuda_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> _Inert:
        return self

    __exit__ = synchronize = record = wait = wait_event = wait_stream = ignore

    def record_event(self, event: Any = None) -> Any:
        return event or _Inert()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: Any) -> float:
        return 1.0


def _asker() -> FrameType:
    frame: Any = sys._getframe()
    while frame.f_globals.get('__name__', '').startswith('mmfit.'):
        frame = frame.f_back
    return frame


def _file_of(frame: FrameType) -> str:
    return os.path.basename(frame.f_code.co_filename)


def note_capability_read() -> None:
    global capability_was_read
    capability_was_read = True


def _capability(*_: Any, **__: Any) -> tuple[int, int]:
    note_capability_read()
    if is_model_code(_asker()):
        relied_on.add('capability')
        if is_importing():
            told_at_import[_file_of(_asker())] = capability
    return capability


def _has_bf16(including_emulation: bool = True) -> bool:
    """Frameworks are told yes: the estimate itself says what a config's bf16 does on the card."""
    if not is_project(_asker().f_code.co_filename):
        return True
    relied_on.add('torch_version')
    emulates = including_emulation and torch_version >= _EMULATES_BF16
    return _capability() >= _NATIVE_BF16 or emulates


def _invent(what: str) -> None:
    key = _file_of(_asker()), what
    invented[key] = invented.get(key, True) and is_importing()


def _memory() -> int:
    _invent('memory')
    return CLAIMED_BYTES


def _name(*_: Any, **__: Any) -> str:
    if is_model_code(_asker()) and matters(callers(_asker())[:1]):  # most code only prints it
        _invent('name')
    return CLAIMED_NAME


class _Properties:
    name = property(_name)
    multi_processor_count = 108
    major = property(lambda self: _capability()[0])
    minor = property(lambda self: _capability()[1])
    total_memory = property(lambda self: _memory())


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


_COUNTERS = 'memory_allocated max_memory_allocated memory_reserved max_memory_reserved'
_COMMANDS = """
    init set_device set_stream synchronize empty_cache ipc_collect
    reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached
"""
ANSWERS: dict[str, Any] = {
    'is_available': _always(True),
    'device_count': _always(1),
    'is_bf16_supported': _has_bf16,
    'get_device_capability': _capability,
    'get_device_name': _name,
    'get_device_properties': _always(_Properties()),
    'mem_get_info': lambda *_, **__: (_memory(),) * 2,
    **dict.fromkeys(('device', 'device_of', 'stream', 'Stream', 'Event'), _Inert),
    **dict.fromkeys(('current_stream', 'default_stream'), _always(_Inert())),
    **dict.fromkeys(_COUNTERS.split(), _always(0)),
    **dict.fromkeys(_COMMANDS.split(), ignore),
}
PROFILING: dict[str, Any] = {
    'range': _always(nullcontext()),
    **dict.fromkeys(('range_push', 'range_pop', 'mark'), ignore),
}
