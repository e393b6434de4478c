"""An op's outputs, temporary memory and work. They follow from shapes alone, so they are cached."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Sequence

import torch
from torch import Tensor

from mmfit.core.kernel_work import KernelWork
from mmfit.worker.hollow.card_queries import note_capability_read
from mmfit.worker.hollow.kernel_log import op_work, product_work
from mmfit.worker.hollow.layouts import run_meta
from mmfit.worker.hollow.scratch import cudnn_calls, scratch_sizes
from mmfit.worker.hollow.values import TensorLayout

aten = torch.ops.aten

MATRIX_PRODUCTS = frozenset({aten.mm, aten.bmm, aten.addmm, aten.baddbmm})
_MOST_FLOPS = 1 << 25  # a larger matrix product is a layer, and its output is noise
_ZEROS = {aten.new_zeros, aten.zeros_like}
_CONSTANTS = {*_ZEROS, aten.new_ones, aten.new_full, aten.ones_like, aten.full_like}
# These take only the shape and type of their first argument.
SHAPE_ONLY = {*_CONSTANTS, aten.rand_like, aten.randn_like, aten.randint_like}
_LAYERS = MATRIX_PRODUCTS | {
    aten.convolution,
    aten.native_batch_norm,
    aten.native_layer_norm,
    aten.native_group_norm,
}
_MAKE_INDICES = {aten.max, aten.min, aten.argmax, aten.argmin, aten.sort, aten.topk}


class Platform(NamedTuple):
    """What the job will really run on."""

    torch: tuple[int, int]
    capability: tuple[int, int]  # ask `is_at_least`, or the trace is reused for other cards
    generation: str = 'mmengine'

    def is_at_least(self, capability: tuple[int, int]) -> bool:
        note_capability_read()
        return self.capability >= capability


@dataclass(frozen=True)
class OpEffects:
    layouts: tuple[TensorLayout | None, ...]
    container: type | None  # tuple or list, when the op returns several tensors
    aliases_input: bool  # it returns a view though its schema does not say so
    largest: int  # elements in the largest input or output
    effort: float  # of computing the values; see `effort_of`
    noise: tuple[bool, int, int]  # `Noise` arguments for outputs that are not followed
    scratch: tuple[int, ...]
    convolutions: tuple[tuple[Any, ...], ...]
    work: KernelWork


def signature(items: Any, key: list[Any], tensors: list[Tensor]) -> None:
    """Append a hashable description of `items` to `key`, and their tensors to `tensors`."""
    for item in items:
        if isinstance(item, Tensor):
            tensors.append(item)
            key += (item.shape, item.stride(), item.dtype)
        elif isinstance(item, (list, tuple)):
            key.append(len(item))
            signature(item, key, tensors)
        else:
            key += (type(item), item)


def effort_of(tensor: Tensor, elements: int) -> float:
    """The cost of computing values, in floats. Masks and indices are cheap, and decide shapes."""
    if tensor.dtype.is_floating_point:
        return elements
    return elements / (8 if tensor.element_size() == 1 else 4)


def derive(
    op: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    inputs: list[Tensor],
    version: tuple[int, int],
) -> OpEffects:
    result = run_meta(op, args, kwargs)
    container = type(result) if isinstance(result, (tuple, list)) else None
    outputs = list(result) if container else [result]
    made = [output for output in outputs if output is not None]
    storages = {tensor.untyped_storage()._cdata for tensor in inputs}
    convolutions = cudnn_calls(op, args, result)
    read = [] if op.overloadpacket in SHAPE_ONLY else inputs
    touched = made + read
    operations, work = 0, op_work(op, read, made, convolutions)
    if op.overloadpacket in MATRIX_PRODUCTS:
        *_, right = args
        operations = 2 * result.numel() * right.shape[-2]
        work = product_work(operations, touched)
    is_layer = op.overloadpacket in _LAYERS
    is_small_product = op.overloadpacket in MATRIX_PRODUCTS and operations <= _MOST_FLOPS
    effort = max((effort_of(tensor, tensor.numel()) for tensor in touched), default=0)
    return OpEffects(
        layouts=tuple(
            None if output is None else TensorLayout(output.shape, output.stride(), output.dtype)
            for output in outputs
        ),
        container=container and (list if container is list else tuple),
        aliases_input=any(output.untyped_storage()._cdata in storages for output in made),
        largest=max((tensor.numel() for tensor in touched), default=0),
        effort=math.inf if is_layer and not is_small_product else effort,
        noise=(is_layer, _index_range(op, args, kwargs), _fill(op, inputs, made)),
        scratch=scratch_sizes(op, args, result, version),
        convolutions=convolutions,
        work=work,
    )


def _index_range(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> int:
    """The length of the axis that the op's integer output points into, or 0."""
    if op.overloadpacket not in _MAKE_INDICES or op._overloadname == 'other':  # of two tensors
        return 0
    named = {**dict(zip((argument.name for argument in op._schema.arguments), args)), **kwargs}
    source, axis = named['self'], named.get('dim', -1)
    return source.shape[axis] if source.dim() and isinstance(axis, int) else 0


def _fill(op: Any, inputs: list[Tensor], outputs: list[Tensor]) -> int:
    """The value of integers that are not computed. The sum of an all-true mask is its size."""
    if op.overloadpacket is aten.sum:
        return inputs[0].numel() // max(outputs[0].numel(), 1)
    return 0 if op.overloadpacket in (aten.zeros, *_ZEROS) else 1
