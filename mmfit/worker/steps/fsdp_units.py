"""The parts of a model that FSDP gathers one at a time."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Collection

from torch import nn

from mmfit.core.tree import Tree
from mmfit.runtime.trained_model import backbones
from mmfit.worker.hollow.scratch import size_of

_LEAST_BLOCK = 500_000  # weights


def block_types(model: nn.Module) -> list[str]:
    """The classes that the backbones repeat, and nothing else has. None if FSDP cannot train it.

    Its wrapper takes no model's own `train_step`, and an average would pair the wrong shards.
    """
    is_stepped_plainly = getattr(type(model), 'train_step', type).__qualname__.startswith('BaseM')
    if not is_stepped_plainly or any('EMA' in type(it).__name__ for it in model.modules()):
        return []
    inside = {part for backbone in backbones(model) for part in backbone.modules()}
    repeated = {type(it) for part in inside if _is_stack(part) for it in part.children()}
    elsewhere = {type(part) for part in model.modules() if part not in inside}
    outer = {
        type(part)
        for part in inside
        if type(part) in repeated and any(_is_stack(it) for it in part.modules() if it is not part)
    }
    return sorted(kind.__name__ for kind in repeated - elsewhere - outer)


def _is_stack(module: nn.Module) -> bool:
    if not isinstance(module, (nn.ModuleList, nn.Sequential)) or len(module) < 2:
        return False
    first, *others = {type(part) for part in module}
    is_block = not others and not first.__module__.startswith('torch.')
    return is_block and sum(it.numel() for it in module[-1].parameters()) >= _LEAST_BLOCK


class Units:
    """As `policy`, the config of an `auto_wrap_policy`, divides the model. The root is first."""

    def __init__(self, model: nn.Module, policy: Any) -> None:
        self._weights: dict[nn.Module, list[nn.Parameter]] = {model: []}
        self._weights[model] = self._divide(model, _built(policy), is_root=True)
        self._names = {module: name for name, module in model.named_modules()}
        self._called = {model}
        # A head is entered by `loss`, so its call of itself never meets a wrapper.
        for unit in (it for it in self._weights if not hasattr(it, 'loss')):
            unit.register_forward_pre_hook(lambda module, _: self._called.add(module))

    def facts(self, with_gradient: Collection[nn.Parameter]) -> dict[str, Any]:
        """A unit is bypassed where its weights are used without calling it, or are another's."""
        owners: dict[nn.Parameter, nn.Module] = {}
        bypassed = [
            self._names[unit]
            for unit, weights in self._weights.items()
            if any(owners.setdefault(it, unit) is not unit for it in weights)
            or (unit not in self._called and any(it in with_gradient for it in weights))
        ]
        sizes = [sum(map(size_of, set(weights))) for weights in self._weights.values()]
        trained = (its for its in self._weights.values() if any(it in with_gradient for it in its))
        idle = sum(size_of(it) for its in trained for it in set(its) if it not in with_gradient)
        return {'unit_bytes': sizes, 'bypassed_units': bypassed, 'idle_gradient_bytes': idle}

    def _divide(self, module: nn.Module, policy: Any, is_root: bool = False) -> list[nn.Parameter]:
        """Returns the weights that are left to the unit above."""

        def asks(recurse: bool, weights: list[nn.Parameter]) -> bool:
            count = sum(it.numel() for it in weights)
            return bool(policy and policy(module=module, recurse=recurse, nonwrapped_numel=count))

        if not asks(True, list(module.parameters())):
            return list(module.parameters())
        left = list(module.parameters(recurse=False))
        left += [it for child in module.children() for it in self._divide(child, policy)]
        if is_root or not asks(False, left):
            return left
        self._weights[module] = left
        return []


def _built(policy: Tree | str | None) -> Callable[..., bool] | None:
    from mmengine.registry import FUNCTIONS

    if not policy:
        return None
    options = dict(policy) if isinstance(policy, dict) else {'type': policy}
    function = options.pop('type')
    return partial(FUNCTIONS.get(function) if isinstance(function, str) else function, **options)
