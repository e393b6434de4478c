"""All that follows from an op and its arguments' shapes, worked out once per signature."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Sequence

import torch
from torch import Tensor

from mmfit.worker.hollow import work
from mmfit.worker.hollow.layouts import run_meta
from mmfit.worker.hollow.scratch import cudnn_calls, scratch_sizes
from mmfit.worker.hollow.values import Layout

aten = torch.ops.aten

_MOST_FLOPS = 1 << 25  # a larger matrix product is a layer, and its output is noise
SHAPE_ONLY = frozenset(  # these never read their first argument
    {
        aten.new_zeros,
        aten.new_ones,
        aten.new_full,
        aten.zeros_like,
        aten.ones_like,
        aten.full_like,
        aten.rand_like,
        aten.randn_like,
        aten.randint_like,
    }
)

_LAYERS = work.MATRIX_PRODUCTS | {
    aten.convolution,
    aten.native_batch_norm,
    aten.native_layer_norm,
    aten.native_group_norm,
}
_INDEX_ALONG_ARGUMENT = {  # op -> position of its `dim`
    aten.max: 1,
    aten.min: 1,
    aten.argmax: 1,
    aten.argmin: 1,
    aten.sort: 1,
    aten.topk: 2,
}


class Platform(NamedTuple):
    """What the job will really run on."""

    torch: tuple[int, int]
    capability: tuple[int, int]
    generation: str = 'mmengine'


@dataclass(frozen=True)
class Plan:
    layouts: tuple[Layout | None, ...]
    container: type | None  # tuple or list, when the op returns several tensors
    aliases_input: bool  # a view in all but name, so the op must really run
    largest: int  # elements in the largest input or output
    effort: float  # of computing the values; see `effort_of`
    noise: tuple[bool, int, int]  # `Noise` arguments for outputs that are not followed
    scratch: tuple[int, ...]
    convolutions: tuple[tuple[Any, ...], ...]
    seconds: float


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
    """In float elements. Masks and indices count less: they decide shapes, and are cheap."""
    if tensor.dtype.is_floating_point:
        return elements
    return elements / (8 if tensor.element_size() == 1 else 4)


def make_plan(
    op: Any, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], platform: Platform
) -> Plan:
    result = run_meta(op, args, kwargs)
    container = type(result) if isinstance(result, (tuple, list)) else None
    outputs = list(result) if container else [result]
    made = [output for output in outputs if output is not None]
    storages = {tensor.untyped_storage()._cdata for tensor in inputs}
    operations = work.flops(op, args, outputs)
    is_layer = op.overloadpacket in _LAYERS
    is_small_product = op.overloadpacket in work.MATRIX_PRODUCTS and operations <= _MOST_FLOPS
    touched = made if op.overloadpacket in SHAPE_ONLY else made + inputs
    effort = max((effort_of(tensor, tensor.numel()) for tensor in touched), default=0)
    return Plan(
        layouts=tuple(
            None if output is None else Layout(output.shape, output.stride(), output.dtype)
            for output in outputs
        ),
        container=container and (list if container is list else tuple),
        aliases_input=any(output.untyped_storage()._cdata in storages for output in made),
        largest=max((tensor.numel() for tensor in touched), default=0),
        effort=math.inf if is_layer and not is_small_product else effort,
        noise=(is_layer, _index_range(op, args, kwargs), _fill(op, args, made)),
        scratch=scratch_sizes(op, args, platform.torch),
        convolutions=tuple(cudnn_calls(op, args, result)),
        seconds=work.seconds(operations, touched, platform.capability >= (7, 0)),
    )


def _index_range(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> int:
    position = _INDEX_ALONG_ARGUMENT.get(op.overloadpacket)
    if position is None or args[0].dim() == 0:
        return 0
    axis = args[position] if len(args) > position else kwargs.get('dim', -1)
    return args[0].shape[axis] if isinstance(axis, int) else 0


def _fill(op: Any, args: Sequence[Any], outputs: list[Tensor]) -> int:
    """A count over an all-true mask must agree with what that mask selects."""
    if op.overloadpacket is aten.sum:
        return args[0].numel() // max(outputs[0].numel(), 1)
    return 0 if op.overloadpacket in (aten.zeros, aten.zeros_like, aten.new_zeros) else 1
