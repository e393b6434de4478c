"""All that follows from an op and its arguments' shapes, worked out once per signature."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Sequence

import torch
from torch import Tensor

from mmfit.worker.hollow import work
from mmfit.worker.hollow.layouts import run_meta
from mmfit.worker.hollow.scratch import cudnn_calls, scratch_sizes
from mmfit.worker.hollow.values import Layout

aten = torch.ops.aten

# Values are followed through an op only while computing them would take milliseconds.
_MOST_FLOATS = 1 << 21
_MOST_INTEGERS = 1 << 23
_MOST_BYTES = 1 << 24
_MOST_FLOPS = 1 << 25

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


@dataclass(frozen=True)
class Plan:
    layouts: tuple[Layout | None, ...]
    container: type | None  # tuple or list, when the op returns several tensors
    aliases_input: bool  # a view in all but name, so the op must really run
    largest: int  # elements in the largest input or output
    affordable: bool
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


def is_affordable(tensor: Tensor, elements: int) -> bool:
    if tensor.dtype.is_floating_point:
        return elements <= _MOST_FLOATS
    return elements <= (_MOST_BYTES if tensor.element_size() == 1 else _MOST_INTEGERS)


def make_plan(
    op: Any, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], tensor_cores: bool
) -> Plan:
    result = run_meta(op, args, kwargs)
    container = type(result) if isinstance(result, (tuple, list)) else None
    outputs = list(result) if container else [result]
    made = [output for output in outputs if output is not None]
    storages = {tensor.untyped_storage()._cdata for tensor in inputs}
    operations = work.flops(op, args, outputs)
    is_layer = op.overloadpacket in _LAYERS
    is_small_product = op.overloadpacket in work.MATRIX_PRODUCTS and operations <= _MOST_FLOPS
    touched = made + inputs
    return Plan(
        layouts=tuple(
            None if output is None else Layout(output.shape, output.stride(), output.dtype)
            for output in outputs
        ),
        container=container and (list if container is list else tuple),
        aliases_input=any(output.untyped_storage()._cdata in storages for output in made),
        largest=max((tensor.numel() for tensor in touched), default=0),
        affordable=(is_small_product or not is_layer)
        and all(is_affordable(tensor, tensor.numel()) for tensor in touched),
        noise=(is_layer, _index_range(op, args, kwargs), _fill(op, args, made)),
        scratch=scratch_sizes(op, args),
        convolutions=tuple(cudnn_calls(op, args, result)),
        seconds=work.seconds(operations, touched, tensor_cores),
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
