"""One worker process: start it, ask it, notice when it dies or hangs, and end it."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import signal
import subprocess
import tempfile
import threading
import time
import weakref
from typing import IO, Any, Callable

from mmfit.core import errors, protocol
from mmfit.core.errors import MMFitError
from mmfit.core.inputs import Inputs, variable_state
from mmfit.stacks.layout import MMFIT_FOLDER, Layout
from mmfit.stacks.watchdog import Watchdog

_POLL_SECONDS = 0.25
_LOG_TAIL_BYTES = 16384
_STACK_HEADING = '(most recent call first):'
_LOADING = ('load', 'load_natively')

Waiting = Callable[[str, str], None]  # given the task, and a line of progress


class WorkerTraceback(Exception):
    """The cause of an error that came from a worker, for those who debug."""


class WorkerProcess:
    """Runs until it is closed or collected, or a question gets no answer."""

    def __init__(self, layout: Layout) -> None:
        self.inputs = Inputs()  # all that it has read since it started
        self.ran_undeclared_code = False  # imported by the code that it ran, not named by a config
        self.fixed: dict[str, Any] = {}  # arguments whose values that code may have kept
        self._environ = layout.environ()
        self._log = tempfile.TemporaryFile('a+b')  # noqa: SIM115
        try:
            self.child = subprocess.Popen(
                layout.command(),
                env=self._environ,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=2 if os.environ.get('MMFIT_DEBUG') else self._log,
                start_new_session=True,  # one group to kill, and Ctrl-C reaches only the front
            )
        except OSError as error:
            self._log.close()
            raise errors.NoWorkerError(
                f'Could not start {layout.environment.python}: {error.strerror}.',
                'Name a working Python with --python.',
            ) from error
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=_read, args=(self.child.stdout, self._replies), daemon=True).start()
        self.close = weakref.finalize(self, _end, self.child, self._log, os.getpid())

    @property
    def running(self) -> bool:
        return self.close.alive and self.child.poll() is None

    def ask(self, question: str, arguments: dict[str, Any], waiting: Waiting) -> Any:
        """`waiting` is called often until the answer comes, and may raise to end it."""
        request = protocol.pack({'question': question, 'arguments': arguments, 'cwd': os.getcwd()})
        try:
            reply = self._exchange(request, question, waiting)
        except BaseException:
            self.close()  # or a late answer would be taken for the next question's
            raise
        read = Inputs(**reply['inputs'])
        read.variables = {name: variable_state(name, self._environ) for name in read.variables}
        self.inputs = self.inputs.followed_by(read)
        self.ran_undeclared_code |= reply['undeclared_code']
        self.fixed = reply['fixed']
        if 'error' in reply:
            error = reply['error']
            kind = getattr(errors, error['type'], MMFitError)
            raise kind(error['cause'], error['remedy']) from WorkerTraceback(error['traceback'])
        return reply['answer']

    def _exchange(self, request: bytes, question: str, waiting: Waiting) -> dict[str, Any]:
        task = 'reading the config' if question in _LOADING else 'running the model'
        stage = 'read the config' if question in _LOADING else 'inspect the model'
        started = time.monotonic()
        watchdog = Watchdog(self.child.pid, question)
        self._log.truncate(0)
        # Not from this thread: a worker that hangs before it reads would block the write.
        threading.Thread(target=_write, args=(self.child.stdin, request), daemon=True).start()
        while True:
            try:
                line = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                line = None
            if line:
                message = protocol.unpack(line)
                if 'stage' not in message:
                    return message
                stage = message['stage']
            # What the user's code forked can hold the pipe open after the worker has died.
            elif line is not None or self.child.poll() is not None:
                raise self._crash(task)
            waiting(task, f'Waiting for the worker to {stage} ({time.monotonic() - started:.0f} s)')
            verdict = watchdog.verdict()
            if verdict:
                raise self._hang(task, verdict)

    def _crash(self, task: str) -> MMFitError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(5)
        status = self.child.returncode or 0
        if status == -getattr(signal, 'SIGKILL', 9):
            return MMFitError(
                f'The worker was killed while {task}, probably because host memory ran out.',
                'Give mmfit about 4 GiB of RAM, and run it again.',
            )
        how = signal.strsignal(-status) if status < 0 else f'exit status {status}'
        log = self._log_tail()
        last_words = log.strip().splitlines()[-1:]
        detail = _location(log) or ''.join(f': {line.strip()[:300]}' for line in last_words)
        return MMFitError(
            f'The worker crashed while {task} ({how}){detail}.',
            "Set MMFIT_DEBUG=1 to see the worker's output, or try another Python with --python.",
        )

    def _hang(self, task: str, verdict: str) -> MMFitError:
        if hasattr(signal, 'SIGUSR1'):
            self.child.send_signal(signal.SIGUSR1)  # makes it log its stack
            deadline = time.monotonic() + 2
            while 'in serve' not in self._log_tail() and time.monotonic() < deadline:
                time.sleep(0.02)
        return MMFitError(
            f'The worker hung while {task} ({verdict}){_location(self._log_tail())}.',
            'Look for a wait or an endless loop there. If it is only slow, set MMFIT_TIMEOUT to '
            'the seconds to allow.',
        )

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode('utf-8', 'replace')


def _location(log: str) -> str:
    """The innermost frame of faulthandler's last stack that is not the standard library's."""
    if _STACK_HEADING not in log:
        return ''
    stack = log.rpartition(_STACK_HEADING)[2]
    for file, line in re.findall(r'File "([^<"][^"]*)", line (\d+)', stack):
        in_library = re.search(r'python3\.\d+[/\\](?!\w+-packages)', file)
        if not in_library and not file.startswith(os.path.join(MMFIT_FOLDER, '')):
            return f' at {file}, line {line}'
    return ''


def _write(stream: IO[bytes], request: bytes) -> None:
    with contextlib.suppress(OSError, ValueError):  # the worker's end is reported by `ask`
        stream.write(request)
        stream.flush()


def _read(stream: IO[bytes], replies: queue.SimpleQueue[bytes]) -> None:
    with stream:
        for line in filter(protocol.is_message, stream):
            replies.put(line)
    replies.put(b'')


def _end(child: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if os.getpid() != owner:  # a data loader that was forked from the front
        return
    with contextlib.suppress(OSError):
        if hasattr(os, 'killpg'):
            os.killpg(child.pid, signal.SIGKILL)
        else:
            child.kill()
    child.wait()
    log.close()
    with contextlib.suppress(OSError):
        if child.stdin:
            child.stdin.close()
