"""What the card's tensors hold: real values, or a description of values that nobody computed.

The card's memory is host memory, so a CPU tensor at the same address reads and writes it.
"""

import ctypes
import functools
from typing import NamedTuple

import torch

_NOISE_LENGTH = 1_000_003  # a prime, so that rows do not repeat each other


class Sketch(NamedTuple):
    """Normal noise, or a constant where `spread` is 0."""

    mean: float = 0.0
    # Around a detector's initial biases, this lets thousands of scores pass a threshold of 0.05.
    spread: float = 0.6
    through_sigmoid: bool = False
    from_backward: bool = False  # nothing decides a size from a gradient, so none is ever computed


ZEROS = Sketch(spread=0)

# By address rather than by storage object, which would count as a second owner of the memory
# and stop autograd from reusing it. Whatever writes a tensor renews its entry.
_sketches = {}


def _address(tensor):
    return tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()


def sketch_of(tensor):
    return _sketches.get(_address(tensor)) if tensor.is_cuda else None


def set_sketch(tensor, sketch):
    """For the whole storage. None says that it holds real values."""
    if not (tensor.is_cuda and tensor.numel()):
        return
    if sketch is None:
        _sketches.pop(_address(tensor), None)
    else:
        _sketches[_address(tensor)] = sketch


def whole_of(tensor):
    base = tensor._base
    return tensor if base is None or base.numel() <= tensor.numel() else base


def on_host(tensor):
    """A CPU tensor over the same bytes."""
    if not tensor.is_cuda:
        return tensor.detach()
    shape, strides = tensor.shape, tensor.stride()
    if not tensor.numel():
        return torch.empty(shape, dtype=tensor.dtype)
    span = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides))
    memory = (ctypes.c_char * (span * tensor.element_size())).from_address(tensor.data_ptr())
    return torch.frombuffer(memory, dtype=tensor.dtype).as_strided(shape, strides)


def read(tensor):
    """The values, on the CPU. Half precision is widened, as the CPU lacks many kernels for it."""
    sketch = sketch_of(tensor)
    wide = torch.float32 if tensor.dtype in (torch.float16, torch.bfloat16) else tensor.dtype
    if sketch is None:
        return on_host(tensor).to(wide)
    if not sketch.spread or not tensor.is_floating_point():
        return torch.full(tensor.shape, 0 if sketch.spread else sketch.mean, dtype=wide)
    # The same view always reads the same, so a mask agrees with the scores that it selects.
    count = tensor.numel()
    start = (tensor.storage_offset() + 31 * count) % _NOISE_LENGTH
    values = _noise()[start : start + min(count, _NOISE_LENGTH)] * sketch.spread + sketch.mean
    if sketch.through_sigmoid:
        values.sigmoid_()
    if count > _NOISE_LENGTH:
        values = values.repeat(count // _NOISE_LENGTH + 1)[:count]
    return values.view(tensor.shape).to(wide)


def write(tensor, values):
    if not tensor.numel():
        return
    whole = whole_of(tensor)
    if whole is not tensor and sketch_of(whole) is not None:
        on_host(whole).copy_(read(whole))
    target = on_host(tensor)
    if values.data_ptr() != target.data_ptr():
        target.copy_(values)
    set_sketch(tensor, None)


@functools.lru_cache(maxsize=None)
def _noise():
    return torch.randn(_NOISE_LENGTH, generator=torch.Generator().manual_seed(0)).repeat(2)
