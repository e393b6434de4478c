"""Everything in a config that counts iterations.

An iteration stays one micro-batch under accumulation, and schedulers and hooks advance on each.
"""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Iterator

from mmfit.config.dialects.rates import is_number, schedulers, tidy
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Edit, KeyPath, Opaque, Tree, lookup, type_name, walk

# Each table maps a key to the default that applies where the config omits it.
_SCHEDULER_COUNTS = dict.fromkeys(
    ('begin', 'end', 'milestones', 'step_size', 'T_max', 'periods', 'total_steps')
)
_ENGINE_LOOP_COUNTS = {'max_iters': None, 'val_interval': 1000, 'dynamic_intervals': None}
_EVALUATION_COUNTS = {'interval': 1, 'start': None, 'dynamic_intervals': None}
_MODEL_COUNTS = {
    'BatchSyncRandomResize': {'interval': 10},
    'BoxInstMaskHead': {'warmup_iters': 10000},
    'DropBlock': {'warmup_iters': 2000},
    # Not PPYOLOEBatchRandomResize, which has no size until its first interval ends.
    'YOLOXBatchSyncRandomResize': {'interval': 10},
}
_HOOK_COUNTS: dict[str, dict[str, Any]] = {
    'DenseCLHook': {'start_iters': 1000},
    'ExpMomentumEMAHook': {'total_iter': 2000},
    'LinearMomentumEMAHook': {'warm_up': 100},
    'PPYOLOEParamSchedulerHook': {'warmup_min_iter': 1000},
    'SwAVHook': {'frozen_layers_cfg': None},
    'YOLOv5ParamSchedulerHook': {'warmup_mim_iter': 1000},  # so spelled
}
_EMA_RAMPS = {'ExpMomentumEMA': 2000, 'MomentumAnnealingEMA': 100}
_EMA_MOMENTUM = {
    'EMAHook': 0.0002,
    'ExpMomentumEMAHook': 0.0002,
    'LinearMomentumEMAHook': 0.0002,
    'MeanTeacherHook': 0.001,
}
# Self-supervised models that move a momentum encoder in every forward pass.
_MODEL_MOMENTUM = {
    'BYOL': ('base_momentum', 0.004),
    'DenseCL': ('momentum', 0.001),
    'MoCo': ('momentum', 0.001),
    'MoCoV3': ('base_momentum', 0.01),
}
# Stock hooks whose `interval` counts epochs or only paces a report.
_HARMLESS_HOOKS = re.compile(
    'Logger|Visuali[sz]ation|Wandb|Profiler|InvalidLoss|SyncNorm|SyncRandomSize|MMFit'
)
_LOOKS_LIKE_A_COUNT = re.compile(r'iter|interval|step|milestone|warm_?up$')
# In a model, most keys with `iter` count the rounds of an algorithm within one forward pass.
_LOOKS_LIKE_A_STAGE = re.compile(r'(warm_?up|burn_?(in|up)|start|begin|switch|total)_(iter|step)')


@dataclass(frozen=True)
class Scale:
    """How counts change: by `factor`, from one accumulation window to another."""

    factor: Fraction
    old_window: int = 1
    new_window: int = 1

    def count(self, value: Any) -> Any:
        """A count that fell on an update stays on one, so no checkpoint loses gradients."""
        if isinstance(value, Opaque):
            listed = _listed(value)
            return value if listed is None or self.count(listed) == listed else self.count(listed)
        if isinstance(value, dict):
            return {key: self.count(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(self.count(item) for item in value)
        if not is_number(value) or not 0 < value < float('inf'):
            return value
        unit = self.new_window if value % self.old_window == 0 else 1
        return max(1, round(Fraction(value) * self.factor / unit)) * unit

    def decay(self, per_iteration: float) -> float:
        return tidy(per_iteration ** float(1 / self.factor))

    def momentum(self, per_iteration: float) -> float:
        return tidy(1 - (1 - per_iteration) ** float(1 / self.factor))


def rescaled(config: LoadedConfig, by_iteration: bool, scale: Scale) -> Iterator[Edit]:
    engine = config.generation == 'mmengine'
    schedule = _engine_schedule if engine else _mmcv1_schedule
    yield from schedule(config.tree, by_iteration, scale)
    for path, hook in listed_hooks(config.tree):
        yield from _counts(path, hook, _HOOK_COUNTS.get(type_name(hook), {}), scale)
        if type_name(hook) in _EMA_MOMENTUM:
            yield from _moving_average(path, hook, engine, scale)
        if type_name(hook) == 'CheckpointHook' and not hook.get('by_epoch', True):
            yield from _counts(path, hook, dict.fromkeys(('interval', 'save_begin')), scale)
        if type_name(hook) == 'PreciseBNHook' and engine and by_iteration:
            yield from _counts(path, hook, {'interval': 1}, scale)
    for path, part in walk(config.tree.get('model'), ('model',)):
        yield from _counts(path, part, _MODEL_COUNTS.get(type_name(part), {}), scale)
        if path[-1] == 'dynamic_rcnn':
            yield from _counts(path, part, {'update_iter_interval': None}, scale)
        if type_name(part) == 'YOLOX' and not engine:
            yield from _counts(path, part, {'random_size_interval': 10}, scale)
        if type_name(part) in _MODEL_MOMENTUM:
            key, default = _MODEL_MOMENTUM[type_name(part)]
            yield Edit((*path, key), scale.momentum(part.get(key, default)))


def unknown_counts(tree: Tree) -> list[str]:
    """Keys that may count iterations, which `rescaled` leaves alone."""
    known = {*_HOOK_COUNTS, *_EMA_MOMENTUM, 'CheckpointHook', 'PreciseBNHook'}
    names = [
        '.'.join(map(str, (type_name(hook), *path, key)))
        for _, hook in listed_hooks(tree)
        if type_name(hook) not in known and not _HARMLESS_HOOKS.search(type_name(hook))
        for path, node in walk(hook)
        for key, value in node.items()
        if _LOOKS_LIKE_A_COUNT.search(str(key)) and _may_hold_counts(value)
    ]
    for _, scheduler in schedulers(tree):
        for key, value in () if scheduler.get('by_epoch', True) else scheduler.items():
            if key in _SCHEDULER_COUNTS:
                left = isinstance(value, Opaque) and _listed(value) is None
            else:
                left = bool(_LOOKS_LIKE_A_COUNT.search(str(key))) and _may_hold_counts(value)
            names += [f'{type_name(scheduler)}.{key}'] * left
    return names + [
        f'{type_name(part) or path[-1]}.{key}'
        for path, part in walk(tree.get('model'), ('model',))
        for key, value in part.items()
        if _LOOKS_LIKE_A_STAGE.search(str(key)) and _may_hold_counts(value)
        if key not in _MODEL_COUNTS.get(type_name(part), ())
    ]


def _may_hold_counts(value: Any) -> bool:
    if isinstance(value, (dict, list, tuple)):
        return any(map(_may_hold_counts, value.values() if isinstance(value, dict) else value))
    return is_number(value) or isinstance(value, Opaque)


def _listed(value: Opaque) -> list[int] | None:
    """The whole numbers of a range, a set or a numpy array, read from its text."""
    match = re.fullmatch(r'range\(([-\d, ]+)\)|array\(\[([\d,\s]+)\]\)|\{([\d, ]+)\}', value.text)
    if match is None:
        return None
    numbers = ast.literal_eval(f'[{match[match.lastindex or 0]}]')
    return list(range(*numbers)) if match[1] else sorted(numbers) if match[3] else numbers


def listed_hooks(tree: Tree) -> Iterator[tuple[KeyPath, Tree]]:
    for name, hook in (tree.get('default_hooks') or {}).items():
        if isinstance(hook, dict):
            yield ('default_hooks', name), hook
    for index, hook in enumerate(tree.get('custom_hooks') or ()):
        if isinstance(hook, dict):
            yield ('custom_hooks', index), hook


def _counts(path: KeyPath, node: Any, keys: dict[str, Any], scale: Scale) -> Iterator[Edit]:
    if not isinstance(node, dict):
        return
    for key, default in keys.items():
        value = node.get(key, default)
        if scale.count(value) != value:
            yield Edit((*path, key), scale.count(value))


def _engine_schedule(tree: Tree, by_iteration: bool, scale: Scale) -> Iterator[Edit]:
    if by_iteration:
        yield from _counts(('train_cfg',), tree['train_cfg'], _ENGINE_LOOP_COUNTS, scale)
        if tree['train_cfg'].get('val_begin', 1) > 1:
            yield from _counts(('train_cfg',), tree['train_cfg'], {'val_begin': None}, scale)
    loader = tree.get('train_dataloader')
    yield from _counts(('train_dataloader',), loader, {'num_batch_per_epoch': None}, scale)
    for path, scheduler in schedulers(tree):
        if scheduler.get('by_epoch', True):
            continue
        yield from _counts(path, scheduler, _SCHEDULER_COUNTS, scale)
        if type_name(scheduler).startswith('Exponential') and 'gamma' in scheduler:
            yield Edit((*path, 'gamma'), scale.decay(scheduler['gamma']))


def _mmcv1_schedule(tree: Tree, by_iteration: bool, scale: Scale) -> Iterator[Edit]:
    if by_iteration:
        yield from _counts(('runner',), tree.get('runner'), {'max_iters': None}, scale)
        yield from _counts((), tree, {'total_iters': None}, scale)
        if len(tree.get('workflow') or ()) > 1:
            yield from _counts((), tree, {'workflow': None}, scale)
        if lookup(tree, 'data', 'val'):
            evaluation = tree.get('evaluation') or {}
            yield from _counts(('evaluation',), evaluation, _EVALUATION_COUNTS, scale)
    if not lookup(tree, 'checkpoint_config', 'by_epoch', default=not by_iteration):
        checkpoints = tree.get('checkpoint_config')
        yield from _counts(('checkpoint_config',), checkpoints, {'interval': None}, scale)
    # IterBasedRunner changes the default of `by_epoch` for the lr, but not for the momentum.
    for key, by_epoch in (('lr_config', not by_iteration), ('momentum_config', True)):
        if isinstance(tree.get(key), dict):
            yield from _policy((key,), tree[key], tree[key].get('by_epoch', by_epoch), scale)


def _policy(path: KeyPath, policy: Tree, by_epoch: bool, scale: Scale) -> Iterator[Edit]:
    name = str(policy.get('policy')).lower()
    keys: dict[str, Any] = {'total_steps': None}
    if policy.get('warmup') and not policy.get('warmup_by_epoch'):
        keys['warmup_iters'] = None
    if not by_epoch:
        keys.update(step=None, periods=None)
        if name == 'cosineannealingcooldown':
            keys['cool_down_time'] = 10
        if name == 'exp' and 'gamma' in policy:
            yield Edit((*path, 'gamma'), scale.decay(policy['gamma']))
        if name == 'inv' and 'gamma' in policy:
            yield Edit((*path, 'gamma'), tidy(policy['gamma'] / scale.factor))
    yield from _counts(path, policy, keys, scale)


def _moving_average(path: KeyPath, hook: Tree, engine: bool, scale: Scale) -> Iterator[Edit]:
    """Keep the average's horizon, counted in samples."""
    kind = type_name(hook)
    average = type_name({'type': hook.get('ema_type')})
    if kind == 'EMAHook':
        ramp = (
            {'begin_iter': None, 'gamma': _EMA_RAMPS.get(average)} if engine else {'warm_up': 100}
        )
        yield from _counts(path, hook, ramp, scale)
    if scale.factor == 1:
        return
    interval = hook.get('interval', 1)
    momentum = hook.get('momentum', _EMA_MOMENTUM[kind])
    if not engine and kind != 'ExpMomentumEMAHook':
        # These raise the momentum to the power of `interval`, so a longer one stops them.
        scaled = scale.momentum(momentum**interval) ** (1 / interval)
        yield Edit((*path, 'momentum'), tidy(scaled))
    elif (interval * scale.factor).denominator == 1 or average == 'StochasticWeightAverage':
        yield Edit((*path, 'interval'), max(1, round(interval * scale.factor)))
    else:
        yield Edit((*path, 'momentum'), scale.momentum(momentum))
