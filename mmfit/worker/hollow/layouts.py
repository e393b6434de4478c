"""The shapes, strides and types of an op's outputs, as the CUDA kernel would give them."""

from __future__ import annotations

import functools
import warnings
from typing import Any, Sequence

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from mmfit.worker.hollow.rules import Rules

aten = torch.ops.aten
_RULES = Rules()


def run_meta(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run `op`, or the rule for it, on `meta` tensors like its arguments."""
    rule = _RULES.get(op, op)
    if kwargs.get('device') is not None:
        kwargs = {**kwargs, 'device': torch.device('meta'), 'pin_memory': None}
    return rule(*_on_meta(args), **{name: _on_meta(item) for name, item in kwargs.items()})


def _on_meta(item: Any) -> Any:
    if isinstance(item, (list, tuple)):
        return [_on_meta(part) for part in item]
    if isinstance(item, Tensor) and not item.is_meta:
        return torch.empty_strided(item.shape, item.stride(), dtype=item.dtype, device='meta')
    return item


@functools.lru_cache(maxsize=None)
def prefer_native_meta_kernels() -> Any:
    """Torch shadows its C++ meta kernels with Python ones, which are a hundred times slower."""
    from torch import _meta_registrations
    from torch._decomp import global_decomposition_table as tables

    shadow = vars(_meta_registrations).pop('_meta_lib_dont_use_me_use_register_meta', None)
    if shadow is None:
        return None
    registered = {key.split('/')[1].rpartition('::')[2] for key in shadow._op_impls}
    kernels = {**tables['pre_autograd'], **tables['post_autograd'], **tables['meta']}
    getattr(shadow, '_destroy', lambda: None)()
    del shadow  # all that it takes in torch 2.1
    library = torch.library.Library('aten', 'IMPL', 'Meta')
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')
        for op, kernel in kernels.items():
            name = op.name() if isinstance(op, torch._ops.OpOverload) else ''
            if name.rpartition('::')[2] not in registered or not name.startswith('aten::'):
                continue
            if not torch._C._dispatch_has_kernel_for_dispatch_key(name, 'Meta'):
                library.impl(op, kernel)
    return library


def convolution_format(image: Tensor, weight: Tensor) -> torch.memory_format:
    """cuDNN answers in channels-last when either operand is."""
    for operand in (image, weight):
        if suggest_memory_format(operand) != torch.contiguous_format:
            return suggest_memory_format(operand)
    return torch.contiguous_format


def _empty(
    like: Tensor, shape: Sequence[int], memory_format: Any = None, dtype: Any = None
) -> Tensor:
    return torch.empty(shape, dtype=dtype or like.dtype, device='meta', memory_format=memory_format)


def _wanted(gradients: Sequence[Tensor], options: Sequence[Any]) -> tuple[Tensor | None, ...]:
    """The last option of a backward op says which of its gradients to make."""
    return tuple(gradient if wanted else None for gradient, wanted in zip(gradients, options[-1]))


@_RULES.register(aten.convolution.default)
def _convolution(image: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = options
    expected = weight.shape[0] if transposed else weight.shape[1] * groups
    if image.shape[1] != expected:
        raise RuntimeError(f'a convolution expects {expected} channels but got {image.shape[1]}')
    sides = []
    for axis, (side, kernel) in enumerate(zip(image.shape[2:], weight.shape[2:])):
        step, pad, gap, extra = (
            option[axis % len(option)] for option in (stride, padding, dilation, output_padding)
        )
        reach = gap * (kernel - 1) + 1
        if transposed:
            sides.append((side - 1) * step - 2 * pad + reach + extra)
        else:
            sides.append((side + 2 * pad - reach) // step + 1)
    if min(sides) < 1:
        raise RuntimeError(f'a convolution kernel is larger than its input {list(image.shape)}')
    channels = weight.shape[1] * groups if transposed else weight.shape[0]
    return _empty(image, (image.shape[0], channels, *sides), convolution_format(image, weight))


@_RULES.register(aten.convolution_backward.default)
def _convolution_backward(gradient: Tensor, image: Tensor, weight: Tensor, *options: Any) -> Any:
    of_image = _empty(image, image.shape, convolution_format(image, weight))
    of_bias = _empty(gradient, gradient.shape[1:2])
    return _wanted([of_image, _empty(weight, weight.shape), of_bias], options)


@_RULES.register(aten.native_batch_norm.default)
def _batch_norm(image: Tensor, *options: Any) -> Any:
    statistics = [_empty(image, image.shape[1:2], dtype=torch.float32) for _ in range(2)]
    return (_empty(image, image.shape, suggest_memory_format(image)), *statistics)


@_RULES.register(aten.native_batch_norm_backward.default)
def _batch_norm_backward(gradient: Tensor, image: Tensor, *options: Any) -> Any:
    return _wanted(_batch_norm(image), options)


@_RULES.register(aten.native_layer_norm.default)
def _layer_norm(tokens: Tensor, normalized: list[int], *options: Any) -> Any:
    rows = (*tokens.shape[: tokens.dim() - len(normalized)], *[1] * len(normalized))
    statistics = [_empty(tokens, rows, dtype=torch.float32) for _ in range(2)]
    return (_empty(tokens, tokens.shape), *statistics)


@_RULES.register(aten.native_layer_norm_backward.default)
def _layer_norm_backward(
    gradient: Tensor, tokens: Tensor, normalized: list[int], *options: Any
) -> Any:
    return _wanted([_empty(tokens, s) for s in (tokens.shape, normalized, normalized)], options)


@_RULES.register(aten.native_group_norm.default)
def _group_norm(image: Tensor, *options: Any) -> Any:
    _weight, _bias, batch, _channels, _pixels, groups, _eps = options
    statistics = [_empty(image, (batch, groups)) for _ in range(2)]
    return (_empty(image, image.shape), *statistics)


@_RULES.register(aten.native_group_norm_backward.default)
def _group_norm_backward(gradient: Tensor, image: Tensor, *options: Any) -> Any:
    channels = image.shape[1:2]
    return _wanted([_empty(image, shape) for shape in (image.shape, channels, channels)], options)


@_RULES.register(aten.grid_sampler_2d.default)
def _grid_sample(image: Tensor, grid: Tensor, *options: Any) -> Tensor:
    return _empty(image, (*image.shape[:2], *grid.shape[1:3]))


@_RULES.register(aten.native_dropout.default)
def _dropout(activation: Tensor, *options: Any) -> Any:
    return torch.empty_like(activation), torch.empty_like(activation, dtype=torch.bool)


@_RULES.register(aten.relu.default, aten.native_dropout_backward.default)
def _same_as_input(activation: Tensor, *options: Any) -> Tensor:
    return torch.empty_like(activation)
