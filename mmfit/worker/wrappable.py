"""Find the blocks that mmengine's `activation_checkpointing` can wrap without harm.

That wrapper is reentrant and unguarded. It drops the gradients of a block whose inputs need
none, cuts those of tensors inside lists, and crashes on keyword arguments. So the model is run
once, and a block qualifies by how it was really called.
"""

from __future__ import annotations

import warnings
from collections import Counter
from functools import partial
from typing import Any, Iterator, Sequence

import torch
from torch import Tensor, nn

from mmfit.worker.hollow.device import hollow_device, move_to_device
from mmfit.worker.hollow.mode import META, Platform

_CONTAINERS = (nn.Sequential, nn.ModuleList)
_LONG_STACK = 4  # a module that holds this many blocks is better wrapped block by block
_ANY_PLATFORM = Platform((2, 1), (8, 0))  # how a block is called does not depend on it


def wrappable_blocks(
    model: Any, parts: Sequence[str], input_shape: Sequence[int]
) -> tuple[list[str], str]:
    """The names of such blocks in `parts`, attributes of `model`, and why none could be tried."""
    roots = {name: part for name, part in model.named_children() if name in parts}
    if not roots:
        return [], ''
    calls: Counter[nn.Module] = Counter()
    clean: set[nn.Module] = set()

    def watched(module: nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        calls[module] += 1
        inputs = [item for item in args if isinstance(item, Tensor)]
        versions = [tensor._version for tensor in inputs]
        output = forward(*args, **kwargs)
        outputs = output if isinstance(output, tuple) else (output,)
        untouched = versions == [tensor._version for tensor in inputs]
        if not kwargs and untouched and _carries_gradient(args) and _carries_gradient(outputs):
            clean.add(module)
        return output

    with hollow_device(_ANY_PLATFORM) as mode, warnings.catch_warnings():
        warnings.simplefilter('ignore')
        move_to_device(model, mode)
        # Not with hooks: those miss the models that call a block's `forward` themselves.
        for root in roots.values():
            for module in root.modules():
                module.forward = partial(watched, module, module.forward)
        try:
            model.extract_feat(torch.empty(2, *input_shape[1:], device=META))
        except Exception as error:  # it wants more than an image, so nothing is known to be safe
            reason = f'{type(error).__name__}: {error}'.partition('\n')[0]
            return [], f'extract_feat failed on an image alone ({reason})'
    # A second call would give its weights two gradients, which DDP refuses.
    safe = {module for module in clean if calls[module] == 1}
    blocks = [
        block
        for part, root in roots.items()
        for name, child in root.named_children()
        for block in _choose(f'{part}.{name}', child, safe)
    ]
    return blocks, ''


def _carries_gradient(items: Sequence[Any]) -> bool:
    """Whether some item needs a gradient, and none that does is hidden in a container."""
    plain = any(isinstance(item, Tensor) and item.requires_grad for item in items)
    return plain and not any(_hides_gradient(it) for it in items if not isinstance(it, Tensor))


def _hides_gradient(item: Any) -> bool:
    if isinstance(item, dict):
        return any(map(_hides_gradient, item.values()))
    if isinstance(item, (list, tuple)):
        return any(map(_hides_gradient, item))
    return isinstance(item, Tensor) and item.requires_grad


def _choose(name: str, module: nn.Module, safe: set[nn.Module]) -> Iterator[str]:
    """The outermost safe modules that are one block rather than a stack of them."""
    inner = [
        block
        for child_name, child in module.named_children()
        for block in _choose(f'{name}.{child_name}', child, safe)
    ]
    stacks = (part for part in module.modules() if isinstance(part, _CONTAINERS))
    is_stack = isinstance(module, _CONTAINERS) and inner
    holds_stack = any(sum(map(_is_block, safe.intersection(it))) >= _LONG_STACK for it in stacks)
    if module in safe and _is_block(module) and not is_stack and not holds_stack:
        yield name
    else:
        yield from inner


def _is_block(module: nn.Module) -> bool:
    """A single layer has nothing between its input and its output to save."""
    return sum(1 for part in module.modules() if list(part.parameters(recurse=False))) >= 2
