"""Importing this module registers `ZeroCheckpointHook` with mmengine."""

from __future__ import annotations

from functools import partial
from typing import Any
from unittest import mock

import torch
from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.hooks import Hook
from mmengine.optim import ZeroRedundancyOptimizer
from mmengine.registry import HOOKS


@HOOKS.register_module()
class ZeroCheckpointHook(Hook):
    """Let a run with ZeroRedundancyOptimizer save its optimizer, and resume.

    mmengine asks only rank 0 for the state, which then waits for the others for ever. With this
    hook every rank sends its share, one parameter at a time. The checkpoint is that of the plain
    optimizer, and a resume moves only a rank's own share of it to the GPU.
    """

    def before_run(self, runner: Any) -> None:
        optimizer = getattr(runner.optim_wrapper, 'optimizer', None)
        if not isinstance(optimizer, ZeroRedundancyOptimizer):
            return
        save = runner.save_checkpoint

        def save_checkpoint(*args: Any, **options: Any) -> None:
            state = _gathered(optimizer) if options.get('save_optimizer', True) else None
            with mock.patch.object(optimizer, 'state_dict', lambda: state):
                save(*args, **options)

        runner.save_checkpoint = save_checkpoint
        runner.resume = partial(runner.resume, map_location='cpu')
        optimizer.load_state_dict = partial(_load_own_share, optimizer)


def _indices(optimizer: Any) -> dict[torch.Tensor, int]:
    weights = (weight for group in optimizer.param_groups for weight in group['params'])
    return {weight: index for index, weight in enumerate(weights)}


def _gathered(optimizer: Any) -> dict[str, Any]:
    """Whole on rank 0. Torch's own gathering would put a second share on the GPU."""
    whole = {**torch.optim.Optimizer.state_dict(optimizer), 'state': {}}
    for weight, index in _indices(optimizer).items():
        own = optimizer.optim.state.get(weight, {})
        message = [{key: it.cpu() if torch.is_tensor(it) else it for key, it in own.items()}]
        broadcast_object_list(message, src=optimizer._param_to_rank[weight])
        if message[0] and is_main_process():
            whole['state'][index] = message[0]
    return whole


def _load_own_share(optimizer: Any, saved: dict[str, Any]) -> None:
    sizes = [
        [len(it['params']) for it in of] for of in (saved['param_groups'], optimizer.param_groups)
    ]
    if sizes[0] != sizes[1]:
        raise ValueError("The checkpoint's optimizer has other parameter groups than this one.")
    indices = _indices(optimizer)
    groups = [
        {**settings, 'params': [indices[weight] for weight in own['params']]}
        for settings, own in zip(saved['param_groups'], optimizer.optim.param_groups)
    ]
    own_indices = {index for group in groups for index in group['params']}
    state = {index: it for index, it in saved['state'].items() if index in own_indices}
    optimizer.optim.load_state_dict({'state': state, 'param_groups': groups})
    for group, settings in zip(optimizer.param_groups, groups):
        group.update({**settings, 'params': group['params']})
