"""CUDA autocast for `meta` tensors, which torch's own autocast kernels leave alone.

The kernels here replace torch's under the same dispatch key, so `torch.autocast` switches them
on and off, and they also catch the ops that composite functions call.
"""

from __future__ import annotations

import functools
import warnings
from contextlib import contextmanager
from typing import Any, Callable, Iterator
from unittest import mock

import torch
from torch import Tensor

from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.rules import Rules

aten = torch.ops.aten
_KEY = torch._C.DispatchKey.AutocastCUDA

_LOWER_PRECISION = """
    _convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    convolution prelu addmm addmv addr matmul einsum mm mv linear addbmm baddbmm bmm
    linalg_multi_dot lstm_cell gru_cell scaled_dot_product_attention
"""
_FULL_PRECISION = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow softplus
    layer_norm native_layer_norm group_norm frobenius_norm cosine_similarity poisson_nll_loss
    cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss kl_div l1_loss smooth_l1_loss
    huber_loss mse_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss
    triplet_margin_loss multi_margin_loss binary_cross_entropy_with_logits dist pdist cdist renorm
    logsumexp norm
"""
_UPSAMPLING = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d
"""
_UPSAMPLING_IS_FULL_PRECISION_FROM = (2, 3)
_WIDEST = 'addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put tensordot scatter_add'

_POLICIES = Rules()  # by the op's name
_weight_cache: dict[int, tuple[Tensor, Tensor]] = {}


@contextmanager
def emulate_autocast() -> Iterator[None]:
    _register_kernels()
    included = torch._C._dispatch_tls_is_dispatch_key_included(_KEY)
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, True)
    try:
        with mock.patch.object(torch, 'clear_autocast_cache', _weight_cache.clear):
            yield
    finally:
        torch._C._dispatch_tls_set_dispatch_key_included(_KEY, included)
        _weight_cache.clear()


def _is_eligible(item: Any) -> bool:
    on_device = isinstance(item, Tensor) and item.is_meta
    return on_device and item.is_floating_point() and item.dtype != torch.float64


def _cast(item: Any, dtype: torch.dtype) -> Any:
    if isinstance(item, (list, tuple)):
        return [_cast(part, dtype) for part in item]
    if not _is_eligible(item) or item.dtype == dtype:
        return item
    is_weight = item.dtype == torch.float32 and item.requires_grad and item.is_leaf
    if not (is_weight and not item._is_view() and torch.is_autocast_cache_enabled()):
        return item.to(dtype)
    if id(item) not in _weight_cache:
        _weight_cache[id(item)] = (item, item.to(dtype))
    return _weight_cache[id(item)][1]


@_POLICIES.register(*_LOWER_PRECISION.split())
def _lower_precision(op: Any, *args: Any, **kwargs: Any) -> Any:
    recent = hasattr(torch, 'get_autocast_dtype')
    dtype = torch.get_autocast_dtype('cuda') if recent else torch.get_autocast_gpu_dtype()
    return op(*_cast(args, dtype), **kwargs)


@_POLICIES.register(*_FULL_PRECISION.split())
def _full_precision(op: Any, *args: Any, **kwargs: Any) -> Any:
    return op(*_cast(args, torch.float32), **kwargs)


@_POLICIES.register(*_UPSAMPLING.split())
def _upsampling(op: Any, *args: Any, **kwargs: Any) -> Any:
    if HollowMode.current.platform.torch >= _UPSAMPLING_IS_FULL_PRECISION_FROM:
        args = _cast(args, torch.float32)
    return op(*args, **kwargs)


@_POLICIES.register('prod', 'cumprod', 'cumsum', 'sum', 'linalg_vector_norm')
def _float_result(op: Any, source: Tensor, *args: Any, **kwargs: Any) -> Any:
    if _is_eligible(source) and kwargs.get('dtype') is None:
        kwargs['dtype'] = torch.float32
    return op(source, *args, **kwargs)


@_POLICIES.register('softmax', 'log_softmax')
def _softmax(op: Any, logits: Tensor, dim: int, *dtype: torch.dtype, **kwargs: Any) -> Any:
    if dtype or not _is_eligible(logits):
        return op(logits, dim, *dtype, **kwargs)
    return op(logits, dim, torch.float32)


@_POLICIES.register(*_WIDEST.split())
def _widest(op: Any, *args: Any, **kwargs: Any) -> Any:
    if any(_is_eligible(item) and item.dtype == torch.float32 for item in args):
        args = _cast(args, torch.float32)
    return op(*args, **kwargs)


@_POLICIES.register('binary_cross_entropy')
def _refused(op: Any, probabilities: Tensor, *args: Any, **kwargs: Any) -> Any:
    if probabilities.is_meta:
        HollowMode.current.note_hazard('binary cross entropy on probabilities')
    return _full_precision(op, probabilities, *args, **kwargs)


def _kernel(policy: Callable[..., Any], op: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        return policy(op, *args, **kwargs)


@functools.lru_cache(maxsize=None)
def _register_kernels() -> torch.library.Library:
    known = set(torch._C._dispatch_get_all_op_names())
    library = torch.library.Library('aten', 'IMPL', _KEY.name)
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')
        for name, policy in _POLICIES.items():
            packet = getattr(aten, str(name))
            for op in (getattr(packet, overload) for overload in packet.overloads()):
                if op.name() in known and _is_autocast(op, policy):
                    library.impl(op, functools.partial(_kernel, policy, op))
    return library


def _is_autocast(op: Any, policy: Callable[..., Any]) -> bool:
    if policy is _upsampling:
        return op._overloadname == 'default'
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _KEY.name)
