"""Tell a worker that hangs from one that is slow or shares a busy machine."""

from __future__ import annotations

import contextlib
import os
import time

from mmfit.core.errors import MMFitError

_IDLE_SECONDS = 120
_LOADING_CPU_SECONDS = 60
_MODEL_CPU_SECONDS = 1800
_SECONDS_BETWEEN_LOOKS = 2  # most answers come sooner, and then psutil is never imported


class Watchdog:
    """Watches one question. MMFIT_TIMEOUT replaces its rules with a plain time limit."""

    def __init__(self, pid: int, question: str) -> None:
        self._pid = pid
        self._timeout = _timeout()
        self._cpu_limit = _LOADING_CPU_SECONDS if question == 'load' else _MODEL_CPU_SECONDS
        self._start = self._last_look = time.monotonic()
        self._first_cpu: float | None = None
        self._last_cpu = 0.0
        self._idle = 0.0

    def verdict(self) -> str:
        """Why to give up, or '' to go on waiting."""
        now = time.monotonic()
        if self._timeout:
            return f'no answer in {self._timeout:g} s' if now - self._start > self._timeout else ''
        if now - self._last_look < _SECONDS_BETWEEN_LOOKS:
            return ''
        self._last_look = now
        cpu = self._cpu_seconds()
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

    def _cpu_seconds(self) -> float:
        import psutil

        total = 0.0
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(self._pid)
            for process in (worker, *worker.children(recursive=True)):
                total += sum(process.cpu_times()[:4])
        return total


def _timeout() -> float | None:
    text = os.environ.get('MMFIT_TIMEOUT')
    if not text:
        return None
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise MMFitError(f'MMFIT_TIMEOUT is {text!r}.', 'Set it to a number of seconds, or unset it.')
