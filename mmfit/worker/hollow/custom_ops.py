"""Ops that a model or an extension defines through `torch.library`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Iterator

import torch
from torch import Tensor

from mmfit.core.errors import ModelError
from mmfit.worker.hollow import real_ops
from mmfit.worker.hollow.scratch import size_of

if TYPE_CHECKING:
    from mmfit.worker.hollow.mode import HollowMode

_KEYS = torch._C.DispatchKey
_ANY_DEVICE = (_KEYS.CompositeExplicitAutograd, _KEYS.CompositeImplicitAutograd)


def run(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Any:
    """Follow the op's body if it is made of other ops, or else count its outputs and name it."""
    operands = [tensor for tensor in tensors_in([args, kwargs]) if tensor.is_meta]
    if not operands and kwargs.get('device') is None:
        return op(*args, **kwargs)
    for key in _ANY_DEVICE:
        if op.has_kernel_for_dispatch_key(key):
            try:
                return run_body(mode, op, key, args, kwargs)
            except Exception:  # it calls compiled code, so the op is named below
                break
    known = len(mode.ledger.sizes)
    result = _outputs(mode, op, args, kwargs)
    outputs = [tensor for tensor in tensors_in(result) if tensor.is_meta]
    for tensor in outputs:
        mode.ledger.record(tensor, op.name(), mode.noise())
    made = sum(mode.ledger.sizes[known:])
    mode.note_unfollowed(
        f'The op {op.name()} has no memory rule: its outputs are counted, and what its kernel '
        'allocates inside is taken to be at most a copy of its inputs and outputs.',
        sum(map(size_of, operands)) + made,
    )
    return result


def run_body(mode: HollowMode, op: Any, key: Any, args: Any, kwargs: Any) -> Any:
    """Run a kernel that only calls other ops, and count each of those."""
    with mode:
        return op._op_dk(key, *args, **kwargs)


def _outputs(mode: HollowMode, op: Any, args: Any, kwargs: Any) -> Any:
    try:
        return op(*args, **kwargs)
    except RuntimeError as error:  # no fake kernel, or one whose shapes depend on values
        if not op._schema.returns:
            return None
        if op.has_kernel_for_dispatch_key(_KEYS.CPU) or op.has_kernel_for_dispatch_key(
            _KEYS.CompositeExplicitAutograd
        ):
            return real_ops.run_for_real(mode, op, *args, **kwargs)
        raise ModelError(
            f'The op {op.name()} runs only on a GPU, and nothing says how large its outputs are.',
            'Give it a fake kernel with torch.library.register_fake, or use `mmfit measure`.',
        ) from error


def tensors_in(item: Any) -> Iterator[Tensor]:
    if isinstance(item, Tensor):
        yield item
    elif isinstance(item, (list, tuple, dict)):
        for part in item.values() if isinstance(item, dict) else item:
            yield from tensors_in(part)
