"""Talking to the other ranks, and working without them."""

from __future__ import annotations

import pickle
from contextlib import nullcontext
from typing import Any, Callable, ContextManager, TypeVar
from unittest import mock

import torch
import torch.distributed as dist

T = TypeVar('T')


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def gather(value: T) -> list[T]:
    """Every rank's value. All ranks must get here, so never call it from code that may fail."""
    values = [value] * world_size()
    if len(values) == 1:
        return values
    # torch 1.6 lacks all_gather_object, and 1.7 takes the global rank for the device's index.
    if tuple(map(int, torch.__version__.split('.')[:2])) < (1, 8):
        return [pickle.loads(each) for each in _gather_bytes(pickle.dumps(value))]
    dist.all_gather_object(values, value)
    return values


def _gather_bytes(own: bytes) -> list[bytes]:
    device = torch.cuda.current_device() if dist.get_backend() == 'nccl' else 'cpu'

    def exchange(numbers: list[int], dtype: torch.dtype) -> list[list[int]]:
        sent = torch.tensor(numbers, dtype=dtype, device=device)
        received = [torch.empty_like(sent) for _ in range(world_size())]
        dist.all_gather(received, sent)
        return [each.tolist() for each in received]

    lengths = [length for (length,) in exchange([len(own)], torch.int64)]
    padded = exchange(list(own.ljust(max(lengths))), torch.uint8)
    return [bytes(each[:length]) for each, length in zip(padded, lengths)]


def alone() -> ContextManager[Any]:
    """Answer collectives on the spot, as if every rank held what this one holds.

    SyncBN and loss normalisers then allocate what they do in training, yet a rank that runs out
    of memory halfway through a step leaves nobody waiting.
    """
    answers: dict[str, Any] = {name: _LOCAL[name] for name in _LOCAL if hasattr(dist, name)}
    return mock.patch.multiple(dist, **answers) if dist.is_available() else nullcontext()


class _Finished:
    """What a collective called with `async_op=True` returns."""

    def wait(self, *_: Any) -> bool:
        return True


def _keep(*_: Any, **__: Any) -> _Finished:
    return _Finished()


def _all_reduce(tensor: Any, op: Any = None, group: Any = None, *_: Any, **__: Any) -> _Finished:
    """mmdet 2 and mmseg 0 check a sum against the world size in every step."""
    if (op is None or op == dist.ReduceOp.SUM) and tensor.dtype != torch.bool:
        # Before torch 1.8, None does not stand for the default group.
        tensor.data.mul_(world_size() if group is None else dist.get_world_size(group))
    return _Finished()


def _all_gather(tensor_list: Any, tensor: Any, *_: Any, **__: Any) -> _Finished:
    for output in tensor_list:
        output.detach().copy_(tensor.detach())
    return _Finished()


def _all_gather_flat(output_tensor: Any, input_tensor: Any, *_: Any, **__: Any) -> _Finished:
    output_tensor.detach().view(-1, input_tensor.numel()).copy_(input_tensor.detach().flatten())
    return _Finished()


def _all_gather_object(object_list: list[Any], obj: Any, *_: Any, **__: Any) -> None:
    object_list[:] = [obj] * len(object_list)


_LOCAL: dict[str, Callable[..., Any]] = {
    'all_reduce': _all_reduce,
    'reduce': _keep,
    'broadcast': _keep,
    'broadcast_object_list': _keep,
    'barrier': _keep,
    'all_gather': _all_gather,
    'all_gather_into_tensor': _all_gather_flat,
    'all_gather_single': _all_gather_flat,
    '_all_gather_base': _all_gather_flat,
    'all_gather_object': _all_gather_object,
}
