"""Tell a worker that hangs from one that is slow or shares a busy machine."""

from __future__ import annotations

import contextlib
import os
import time

from mmfit.core.errors import MMFitError
from mmfit.core.units import MIB, format_mib

_IDLE_SECONDS = 120
_LOADING_CPU_SECONDS = 60
_MODEL_CPU_SECONDS = 1800
_USUAL_BYTES = 4 << 30  # a worker may take more only while the machine can spare it
_SPARE_BYTES = 1 << 30
_SECONDS_BETWEEN_LOOKS = 2  # most answers come sooner, and then psutil is never imported


class Watchdog:
    """Watches one question. MMFIT_TIMEOUT replaces its rules for a hang with a plain time limit."""

    def __init__(self, pid: int, question: str) -> None:
        self._pid = pid
        self._timeout = _timeout()
        self._cpu_limit = _LOADING_CPU_SECONDS if question == 'load' else _MODEL_CPU_SECONDS
        self._start = self._last_look = time.monotonic()
        self._first_cpu: float | None = None
        self._last_cpu = 0.0
        self._idle = 0.0

    def verdict(self) -> str:
        """How it hangs, or '' to go on waiting. Raises where it would exhaust the RAM."""
        now = time.monotonic()
        if self._timeout and now - self._start > self._timeout:
            return f'no answer in {self._timeout:g} s'
        if now - self._last_look < _SECONDS_BETWEEN_LOOKS:
            return ''
        self._last_look = now
        cpu, resident = self._usage()
        _spare_the_machine(resident)
        if self._timeout:
            return ''
        if self._first_cpu is None:
            self._first_cpu = cpu
        # Counted in looks, so that a suspended laptop does not pass for a hang.
        self._idle += _SECONDS_BETWEEN_LOOKS
        if abs(cpu - self._last_cpu) > 0.2:
            self._last_cpu, self._idle = cpu, 0
        if self._idle >= _IDLE_SECONDS:
            return f'idle for {_IDLE_SECONDS:g} s'
        if cpu - self._first_cpu > self._cpu_limit:
            return f'no answer after {self._cpu_limit:g} s of CPU time'
        return ''

    def _usage(self) -> tuple[float, int]:
        """CPU seconds and resident bytes, with those of its children."""
        import psutil

        seconds, resident = 0.0, 0
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(self._pid)
            for process in (worker, *worker.children(recursive=True)):
                seconds += sum(process.cpu_times()[:4])
                resident += process.memory_info().rss
        return seconds, resident


def _spare_the_machine(resident: int) -> None:
    import psutil

    if resident > _USUAL_BYTES and psutil.virtual_memory().available < _SPARE_BYTES:
        raise MMFitError(
            f'The worker was stopped: it had taken {format_mib(resident / MIB)} of RAM, and this '
            'machine has little left.',
            'Pass a smaller --image-size or --objects, or run mmfit on a machine with more RAM.',
        )


def _timeout() -> float | None:
    text = os.environ.get('MMFIT_TIMEOUT')
    if not text:
        return None
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise MMFitError(f'MMFIT_TIMEOUT is {text!r}.', 'Set it to a number of seconds, or unset it.')
