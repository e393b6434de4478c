"""The warm process. It reads a request a line, and runs each rank of it in a fork.

It never uses the card itself, so every job starts with an empty allocator.
"""

import faulthandler
import gc
import importlib
import json
import os
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path
from unittest import mock

_GRACE_SECONDS = 3  # for the other rank, once one has failed


def warm_up(request):
    import torch

    importlib.import_module('tests.support.card.static_runtime').redirect()
    # Asking the runtime, as mmengine and mmcv do on import, would make torch refuse CUDA in forks.
    with mock.patch.object(torch._C, '_cuda_getDeviceCount', lambda: 2):
        if request['task'] == 'train':
            importlib.import_module('tests.support.card.training').import_framework(request)
    gc.freeze()


def run_rank(request, rank):
    stem = Path(request['exchange'], f'rank{rank}')
    log = os.open(stem.with_suffix('.log'), os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    status = 1
    try:
        gc.enable()
        faulthandler.enable()
        module = {'train': 'training', 'replay': 'history'}[request['task']]
        answer = importlib.import_module(f'tests.support.card.{module}').answer(request, rank)
        stem.with_suffix('.json').write_text(json.dumps(answer))
        status = int(bool(answer.get('out_of_memory')))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def serve(request):
    """What went wrong, or ''."""
    try:
        warm_up(request)
    except Exception:
        return traceback.format_exc()
    running = {}
    for rank in range(request['ranks']):
        running[os.fork() or run_rank(request, rank)] = rank
    problem, deadline = '', time.monotonic() + request['timeout']
    while running and time.monotonic() < deadline:
        time.sleep(0.02)
        for pid in list(running):
            ended, status = os.waitpid(pid, os.WNOHANG)
            rank = running.pop(pid) if ended else None
            if ended and status and not problem:
                problem = f'Rank {rank} failed with wait status {status}'
                deadline = time.monotonic() + _GRACE_SECONDS
    for pid in running:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    return problem or (f'Timed out after {request["timeout"]} s' if running else '')


def main():
    sys.path[0] = str(Path(__file__).resolve().parents[3])
    replies = os.fdopen(os.dup(1), 'w')
    os.dup2(2, 1)
    warnings.simplefilter('ignore')
    gc.disable()
    for line in sys.stdin:
        print(json.dumps(serve(json.loads(line))), file=replies, flush=True)


if __name__ == '__main__':
    main()
