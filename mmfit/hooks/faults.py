"""Errors in a run: mmfit's own are logged, and running out of memory is described."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from logging import Logger
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping, Sequence

from mmfit.core.errors import MMFitError
from mmfit.core.out_of_memory import GPU, GPU_IF_FULL, HOST, SHARED
from mmfit.tasks.samples import is_container

if TYPE_CHECKING:
    from mmfit.hooks.memory import CudaMemory

_SIGNS = {
    'shared': SHARED,
    'host': (*HOST, 'worker .* killed by signal: Killed'),
    'gpu': (*GPU, 'out of memory'),  # last: the driver and Triton say no more than that
}
# With less than this share of the card left at the peak, an error of GPU_IF_FULL is about memory.
# A trial's batch is the largest there is, so it takes less to believe that of a trial.
_FULL_IN_TRIAL, _FULL_IN_RUN = 0.5, 0.25
_MOST_LISTED = 16


class StateLostError(MMFitError):
    """The run is no longer what it was, so it must not go on."""


def attempt(log: Logger, doing: str, action: Callable[[], Any], otherwise: Any = None) -> Any:
    """A fault inside mmfit is logged, and never ends the run unless it has damaged it."""
    try:
        return action()
    except StateLostError:
        raise
    except Exception as error:
        expected = isinstance(error, MMFitError)
        reason = str(error) if expected else f'{type(error).__name__}: {error}'
        log.warning(f'mmfit could not {doing}: {reason}', exc_info=not expected)
        return otherwise


def exhausted(error: BaseException, in_trial_on: CudaMemory | None = None) -> str | None:
    """Which memory ran out, 'gpu', 'host' or 'shared', or None for any other error."""
    if isinstance(error, MemoryError):
        return 'host'
    if not isinstance(error, RuntimeError):
        return None
    # A loader says that a worker "exited unexpectedly", and keeps the signal in the cause.
    text = f'{error}\n{error.__cause__}'
    found = (kind for kind, signs in _SIGNS.items() if re.search('|'.join(signs), text, re.I))
    kind = next(found, None)
    if kind is None and re.search('|'.join(GPU_IF_FULL), text, re.I):
        with suppress(Exception):  # CUDA may be past answering, and `error` must not be replaced
            share = _FULL_IN_TRIAL if in_trial_on else _FULL_IN_RUN
            return 'gpu' if _share_left(in_trial_on or _busiest_gpu()) < share else None
    return kind


def _share_left(memory: CudaMemory) -> float:
    _, peak = memory.read()
    return (memory.capacity() - peak) / memory.card().memory_mib


def _busiest_gpu() -> CudaMemory:
    """Raises where this process uses none. Reading a counter makes no context."""
    import torch

    from mmfit.hooks.memory import CudaMemory

    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    used = filter(torch.cuda.memory_reserved, cards)
    return CudaMemory(torch.device('cuda', max(used, key=torch.cuda.memory_reserved)))


def describe_batch(batch: Any) -> list[str]:
    """Lines with the shapes, object counts and files in a batch of either generation."""
    shapes: Counter[str] = Counter()
    objects, files, sizes = [], [], []
    for key, value in _leaves(batch, ''):
        if key in ('inputs', 'img', '') and hasattr(value, 'shape'):
            shapes['x'.join(map(str, value.shape))] += 1
        elif key in ('gt_instances', 'gt_bboxes'):
            objects.append(str(len(value)))
        elif key in ('img_path', 'filename') and value:
            files.append(str(value))
        elif key == 'ori_shape':
            sizes.append(value)
    facts = {
        'shapes': [f'{n} of {shape}' if n > 1 else shape for shape, n in shapes.items()],
        'objects per image': objects,
        'largest file': [f'{w}x{h}' for h, w, *_ in sorted(sizes, key=lambda s: s[0] * s[1])[-1:]],
        'files': files,
    }
    return [f'{name}: {_listed(values)}' for name, values in facts.items() if values]


def _listed(values: Sequence[str]) -> str:
    more = len(values) - _MOST_LISTED
    return ', '.join(values[:_MOST_LISTED]) + (f' and {more} more' if more > 0 else '')


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if is_container(value):
        yield from _leaves(value.data, key)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            # Semi-supervised batches hold one input per branch under `inputs`.
            yield from _leaves(item, key if key == 'inputs' else name)
    elif isinstance(value, (list, tuple)) and not _is_size(value):
        for item in value:
            yield from _leaves(item, key)
    elif hasattr(value, 'metainfo') and key != 'gt_instances':
        yield from _leaves({**value.metainfo, **dict(value.items())}, key)
    else:
        yield key, value


def _is_size(value: Sequence[Any]) -> bool:
    return (
        len(value) >= 2
        and not any(hasattr(side, '__len__') for side in value[:2])
        and all(hasattr(side, '__index__') for side in value)
    )
