"""Torch's classes that need a driver. Code keeps them, so each serves building and steps alike."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

meant_for_card: Any = WeakIdKeyDictionary()  # CPU tensors; see `early_cuda`
_RealGenerator: Any = torch.Generator
_DTYPES = {
    'FloatTensor': torch.float32,
    'HalfTensor': torch.float16,
    'BFloat16Tensor': torch.bfloat16,
    'DoubleTensor': torch.float64,
    'LongTensor': torch.int64,
    'IntTensor': torch.int32,
    'ShortTensor': torch.int16,
    'CharTensor': torch.int8,
    'ByteTensor': torch.uint8,
    'BoolTensor': torch.bool,
}


def names_card(device: Any) -> bool:
    return type(device) is int or str(device).startswith('cuda')


class _LegacyType(type):
    """`torch.cuda.LongTensor` and its kin, as constructors and in `isinstance`."""

    dtype: torch.dtype

    def __instancecheck__(cls, item: Any) -> bool:
        on_card = isinstance(item, Tensor) and (item.is_meta or item in meant_for_card)
        return on_card and item.dtype == cls.dtype

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        return getattr(torch, cls.__name__)(*args).cuda()


LEGACY_TYPES: dict[str, Any] = {
    name: _LegacyType(name, (), {'dtype': dtype}) for name, dtype in _DTYPES.items()
}


def dtype_on_card(kind: Any) -> torch.dtype | None:
    """For an argument of `Tensor.type` that also moves the tensor to the card."""
    if isinstance(kind, str) and 'cuda' in kind:
        return _DTYPES[kind.rpartition('.')[2]]
    return kind.dtype if isinstance(kind, _LegacyType) else None


class _CardGenerator(_RealGenerator):
    device = torch.device('cuda', 0)


class _AnyGenerator(type):
    def __instancecheck__(cls, item: Any) -> bool:
        return isinstance(item, _RealGenerator)

    def __call__(cls, device: Any = 'cpu') -> Any:
        on_card = names_card(device) or str(device) == 'meta'
        return _CardGenerator() if on_card else _RealGenerator(device)


Generator = _AnyGenerator('Generator', (), {'__module__': 'torch'})
