"""The worker's loop: take a question, call its function, send the answer."""

from __future__ import annotations

import errno
import importlib
import os
import queue
import signal
import threading
import traceback
from contextlib import suppress
from typing import Any, BinaryIO

from mmfit.core import errors, protocol
from mmfit.core.job import LoadedConfig
from mmfit.worker.hollow import card_queries
from mmfit.worker.old_names import restore_old_names
from mmfit.worker.recorder import Recorder, Scope
from mmfit.worker.stages import announced_to

QUESTIONS = {
    'freeze_depths': 'mmfit.worker.switches:freeze_depths',
    'load': 'mmfit.worker.loading.questions:load',
    'load_natively': 'mmfit.worker.loading.questions:load_natively',
    'switches': 'mmfit.worker.switches:switches',
    'time_samples': 'mmfit.worker.loader_timing:time_samples',
    'trace': 'mmfit.worker.tracing:trace',
}
# What a config reads reaches a trace as its tree, unless its code can touch a package. `load` has a
# process to itself, while `load_natively` may leave its imports in one that traces.
_SCOPES: dict[str, Scope] = {'load': 'nothing', 'load_natively': 'imports'}
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


def serve(requests: BinaryIO, replies: BinaryIO, recorder: Recorder) -> None:
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    recorder.start()
    restore_old_names()

    def send(message: bytes) -> None:
        replies.write(message)
        replies.flush()

    with announced_to(lambda stage: send(protocol.pack({'stage': stage}))):
        while True:
            send(_reply_to(inbox.get(), recorder))


def _listen(requests: BinaryIO, inbox: queue.SimpleQueue[bytes]) -> None:
    """Read even during a question: the pipe closes when the front ends, however it ends."""
    for line in requests:
        inbox.put(line)
    if hasattr(os, 'killpg') and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # with whatever the user's code has started
    os._exit(0)


def _reply_to(line: bytes, recorder: Recorder) -> bytes:
    try:
        request = protocol.unpack(line)
        os.chdir(request['cwd'])
        module, _, function = QUESTIONS[request['question']].partition(':')
        arguments = request['arguments']
        limited = request['question'] in _SCOPES and 'framework' not in arguments
        recorder.scope = _SCOPES[request['question']] if limited else 'everything'
        if 'config' in arguments:
            arguments['config'] = LoadedConfig(*arguments['config'])
        answer = getattr(importlib.import_module(module), function)(**arguments)
        return protocol.pack({'answer': answer, **_report(recorder)})
    except (Exception, SystemExit) as error:
        return protocol.pack({'error': _describe(error), **_report(recorder)})


def _report(recorder: Recorder) -> dict[str, Any]:
    """With the arguments that can no longer change here, as model code may have kept them."""
    report = recorder.report()
    report['undeclared_code'] |= not all(card_queries.invented.values())
    fixed = {name: getattr(card_queries, name) for name in card_queries.relied_on}
    return {**report, 'fixed': fixed}


def _disk_is_full(error: BaseException | None) -> bool:
    while error and not (isinstance(error, OSError) and error.errno in _NO_SPACE):
        error = error.__context__
    return error is not None


def _describe(error: BaseException) -> dict[str, Any]:
    if _disk_is_full(error):  # as a ModelError, it would only rule out the plan being tried
        error = errors.MMFitError(
            'The worker could not write a file, because the disk is full.',
            'Free some space, or set TMPDIR to a folder on another disk.',
        )
    elif not isinstance(error, errors.MMFitError):
        frame = traceback.extract_tb(error.__traceback__)[-1]
        error = errors.MMFitError(
            f'The worker failed with {type(error).__name__}: {error} '
            f'({frame.filename}, line {frame.lineno}).',
            'Set MMFIT_DEBUG=1 to see the traceback.',
        )
    shared_type = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    details = traceback.format_exc()
    with suppress(OSError):
        traceback.print_exc()
    return {
        'type': shared_type.__name__,
        'cause': error.cause,
        'remedy': error.remedy,
        'traceback': details,
    }
