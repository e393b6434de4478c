"""The learning rate and the absolute rates that must follow it."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Any, Iterator

from mmfit.core.tree import Edit, KeyPath, Tree, lookup, type_name, walk

_SCHEDULER_RATES = ('eta_min', 'eta_max', 'min_value')
_POLICY_RATES = ('min_lr', 'max_lr')
# A hook's own rate, and the default that applies where the config omits it.
_HOOK_RATES = {'SimSiamHook': ('lr', None), 'YOLOv5ParamSchedulerHook': ('warmup_bias_lr', 0.1)}
_HOLDS_RATES = ('param_scheduler', 'lr_config', 'default_hooks', 'custom_hooks')
_LOOKS_LIKE_A_RATE = re.compile(r'(^|_)(lrs?|learning_rate)$|^lr_(min|max|start|end)$')


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def tidy(value: float) -> float:
    """Without the noise of binary arithmetic: 0.0003, not 0.00030000000000000003."""
    return float(f'{value:.12g}')


def schedulers(tree: Tree) -> Iterator[tuple[KeyPath, Tree]]:
    """Each mmengine scheduler, whether there is one, a list or a list per optimizer."""
    found = walk(tree.get('param_scheduler'), ('param_scheduler',))
    return ((path, node) for path, node in found if 'type' in node)


def schedules_lr(scheduler: Tree) -> bool:
    kind = type_name(scheduler)
    if kind.endswith('ParamScheduler'):
        return scheduler.get('param_name') == 'lr'
    return 'Momentum' not in kind and 'WeightDecay' not in kind


def scaled_rates(tree: Tree, optimizers: list[KeyPath], factor: Fraction) -> Iterator[Edit]:
    defaults = _hook_rates(tree)
    for path in _rate_paths(tree, optimizers):
        rate = lookup(tree, *path, default=defaults.get(path))
        if rate:
            yield Edit(path, _scaled(rate, factor))


def unknown_rates(tree: Tree, optimizers: list[KeyPath]) -> list[str]:
    known = set(_rate_paths(tree, optimizers))
    roots = {path[0] for path in optimizers}.union(_HOLDS_RATES)
    return [
        f'{type_name(node) or Edit(path, None).key}.{key}'
        for root in tree
        if root in roots
        for path, node in walk(tree[root], (root,))
        for key, value in node.items()
        if _LOOKS_LIKE_A_RATE.search(str(key)) and value and (*path, key) not in known
        if all(map(is_number, value if isinstance(value, (list, tuple)) else [value]))
    ]


def _rate_paths(tree: Tree, optimizers: list[KeyPath]) -> list[KeyPath]:
    paths: list[KeyPath] = [(*optimizer, 'lr') for optimizer in optimizers]
    for optimizer in optimizers:
        # mmengine copies a custom key's settings into its group, where an lr beats lr_mult.
        groups = (*optimizer[:-1], 'paramwise_cfg', 'custom_keys')
        paths += [(*groups, name, 'lr') for name in lookup(tree, *groups) or ()]
    paths += [('lr_config', key) for key in _POLICY_RATES]
    for path, scheduler in schedulers(tree):
        if schedules_lr(scheduler):
            paths += [(*path, key) for key in _SCHEDULER_RATES]
    return [*paths, *_hook_rates(tree)]


def _hook_rates(tree: Tree) -> dict[KeyPath, float | None]:
    roots = ('default_hooks', 'custom_hooks')
    hooks = (found for root in roots for found in walk(tree.get(root), (root,)))
    rated = ((path, _HOOK_RATES.get(type_name(hook))) for path, hook in hooks)
    return {(*path, rate[0]): rate[1] for path, rate in rated if rate}


def _scaled(rate: Any, factor: Fraction) -> Any:
    if isinstance(rate, dict):
        return {name: _scaled(each, factor) for name, each in rate.items()}
    if isinstance(rate, (list, tuple)):
        return type(rate)(_scaled(each, factor) for each in rate)
    return tidy(float(rate * factor)) if is_number(rate) and factor != 1 else rate
