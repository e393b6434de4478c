"""Record what a job asks of torch's allocator, and ask the same again on a card of another size."""

import itertools

import numpy as np
import torch

from .runtime import resize

_ALLOCATE, _FREE, _EMPTY_CACHE = range(3)
_KINDS = {'alloc': _ALLOCATE, 'free_completed': _FREE, 'segment_free': _EMPTY_CACHE}


class Recorder:
    """Record on a card with room to spare: there, only `empty_cache` gives a segment back."""

    def __init__(self):
        self._chunks = []
        torch.cuda.init()
        self._start()

    def _start(self):
        torch.cuda.memory._record_memory_history('all', context=None, max_entries=1 << 30)

    def drain(self):
        """Rows of kind, address, bytes and stream. Call it often, as torch's entries are large."""
        trace = torch.cuda.memory._snapshot()['device_traces'][torch.cuda.current_device()]
        rows = [
            (_KINDS[entry['action']], entry['addr'], entry['size'], entry['stream'])
            for entry in trace
            if entry['action'] in _KINDS
        ]
        self._chunks.append(np.array(rows, dtype=np.int64).reshape(-1, 4))
        torch.cuda.memory._record_memory_history(None)
        self._start()

    def finish(self):
        self.drain()
        torch.cuda.memory._record_memory_history(None)
        return np.concatenate(self._chunks)


def fits(history, mib):
    """Needs an allocator that holds nothing else."""
    resize(mib)
    allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
    free = torch._C._cuda_cudaCachingAllocator_raw_delete
    torch.cuda.init()
    streams = {old: old and torch.cuda.Stream().cuda_stream for old in set(history[:, 3].tolist())}
    live = {}
    try:
        for chunk in np.array_split(history, len(history) // 100_000 + 1):
            for kind, address, size, stream in chunk.tolist():
                if kind == _ALLOCATE:
                    live[address] = allocate(size, streams[stream])
                elif kind == _FREE:
                    free(live.pop(address))
                else:
                    torch.cuda.empty_cache()
    except torch.cuda.OutOfMemoryError:
        return False
    finally:
        for address in live.values():
            free(address)
        torch.cuda.empty_cache()
    return True


def smallest_card(history, enough_mib):
    """To within 0.5%. A slightly larger card may still fail, as it gives segments back later."""
    low, high = 0, enough_mib
    while high - low > max(1, high // 200):
        middle = (low + high) // 2
        low, high = (low, middle) if fits(history, middle) else (middle, high)
    return high


def enough(history, sizes):
    """The smallest of `sizes` from which on all fit, or None."""
    fitting = itertools.takewhile(lambda mib: fits(history, mib), sorted(sizes, reverse=True))
    return min(fitting, default=None)


def answer(request, rank):
    history = np.load(request['history'])
    if 'enough_mib' in request:
        return {'smallest': smallest_card(history, request['enough_mib'])}
    if request.get('from_the_top'):
        return {'enough': enough(history, request['sizes'])}
    return {'fits': [fits(history, mib) for mib in request['sizes']]}
