"""Collate samples with the loader's own function, without a copy of the pixels for each."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Sequence

import torch

from mmfit.core.tree import type_name
from mmfit.runtime.batches.samples import SHARED_FROM_BYTES, byte_size, is_container, unwrap
from mmfit.runtime.batches.task import Task

# A larger stack is one image expanded along the batch. A device gets it in full all the same.
MOST_STACKED_BYTES = 32 * 2**20

Collate = Callable[[Sequence[Any]], Any]


def collate(samples: Sequence[Any], loader: Any, task: Task) -> Any:
    if task.legacy:
        from mmcv.parallel import collate as legacy_collate

        return _stack(samples, lambda some: legacy_collate(some, samples_per_gpu=len(some)))
    from mmengine.dataset import default_collate
    from mmengine.registry import FUNCTIONS

    # The classification packages' training scripts fill in default_collate.
    usual = 'default_collate' if task.classifies else 'pseudo_collate'
    config = loader.get('collate_fn') or {'type': usual}
    if callable(config):
        return config(samples)
    if type_name(config) == 'default_collate':
        return _stack(samples, default_collate)
    options = {key: value for key, value in config.items() if key not in ('type', '_scope_')}
    function = config['type'] if callable(config['type']) else FUNCTIONS.get(config['type'])
    return partial(function, **options)(samples)


def _stack(samples: Sequence[Any], real: Collate) -> Any:
    first = samples[0]
    if isinstance(first, dict):
        return {key: _stack([sample[key] for sample in samples], real) for key in first}
    if isinstance(first, list):
        return [_stack(views, real) for views in zip(*samples)]
    stacks = isinstance(first, torch.Tensor) or (is_container(first) and first.stack)
    size = byte_size(unwrap(first))
    if not stacks or size < SHARED_FROM_BYTES or size * len(samples) <= MOST_STACKED_BYTES:
        return real(samples)
    distinct = list({tuple(unwrap(sample).shape): sample for sample in samples}.values())
    few = real(distinct)
    stacked = few.data[0] if is_container(few) else few
    if len(distinct) < len(samples):
        stacked = stacked[:1].expand(len(samples), *stacked.shape[1:])
    return type(few)([stacked], few.stack, few.padding_value) if is_container(few) else stacked
