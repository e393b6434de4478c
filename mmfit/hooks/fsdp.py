"""Importing this module registers `RecipeFSDPStrategy` and its `RecipeRunner` with mmengine."""

from __future__ import annotations

import copy
import math
from contextlib import nullcontext
from typing import Any, Collection, Sequence

import torch
from mmengine._strategy import FSDPStrategy
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, RUNNERS, STRATEGIES
from mmengine.runner import FlexibleRunner
from mmengine.runner.activation_checkpointing import turn_on_activation_checkpointing
from mmengine.runner.checkpoint import _load_checkpoint_to_model
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel

from mmfit.core.tree import type_name


def blocks_of_type(
    module: nn.Module, recurse: bool, nonwrapped_numel: int, types: Collection[str]
) -> bool:
    """An `auto_wrap_policy` that takes the names of classes."""
    return recurse or type(module).__name__ in types


class _KeepsItsPlace(dict):  # type: ignore[type-arg]
    def update(self, *others: Any, **values: Any) -> None:
        place = {key: self[key] for key in ('epoch', 'iter') if key in self}
        super().update(*others, **{**values, **place})


@RUNNERS.register_module()
class RecipeRunner(FlexibleRunner):
    """FlexibleRunner dates a checkpoint that follows a new best score one epoch too late."""

    def save_checkpoint(self, *args: Any, meta: Any = None, **options: Any) -> None:
        super().save_checkpoint(*args, meta=_KeepsItsPlace(meta or {}), **options)


@STRATEGIES.register_module()
class RecipeFSDPStrategy(FSDPStrategy):
    """mmengine's FSDP, made to train what the plain Runner trains.

    FSDPStrategy picks parameter groups from the flattened shards, clips each rank's gradients by
    their own norm, and keeps whole gradients while it accumulates. Its `load_from` takes no
    checkpoint with another head. This one differs in those points, and saves whole checkpoints.

    Args:
        recomputed: The modules of `activation_checkpointing`, which FlexibleRunner ignores.
    """

    def __init__(self, *, recomputed: Sequence[str] = (), **options: Any) -> None:
        super().__init__(**{'state_dict_cfg': 'full', **options})
        self._recomputed = list(recomputed)

    def prepare(self, model: Any, *, optim_wrapper: Any = None, **options: Any) -> Any:
        if not self._prepared:
            self._model_cfg, self._wrapper_cfg = copy.deepcopy((model, optim_wrapper))
        return super().prepare(model, optim_wrapper=optim_wrapper, **options)

    def _wrap_model(self, model: nn.Module) -> nn.Module:
        turn_on_activation_checkpointing(model, self._recomputed)
        if self._wrapper_cfg is not None:  # sharding keeps the parameters' identity
            scaler = {'use_fsdp': True} if type_name(self._wrapper_cfg) == 'AmpOptimWrapper' else {}
            self._wrapper = build_optim_wrapper(model, {**self._wrapper_cfg, **scaler})
        sharded = super()._wrap_model(model)
        sharded.no_sync = nullcontext
        return sharded

    def build_optim_wrapper(self, optim_wrapper: Any, model: Any = None) -> Any:
        wrapper = self._wrapper

        def clip() -> None:  # on every rank, also one whose shards are all frozen
            options = wrapper.clip_grad_kwargs
            norm = model.clip_grad_norm_(options['max_norm'], options.get('norm_type', 2.0))
            wrapper.message_hub.update_scalar('train/grad_norm', float(norm))

        if getattr(wrapper, 'grad_name', '') == 'grad_norm':
            wrapper._clip_grad = clip
        return wrapper

    def save_checkpoint(self, *args: Any, extra_ckpt: Any, **options: Any) -> None:
        plain = {**extra_ckpt, 'meta': dict(extra_ckpt['meta'])}  # which loads without mmfit
        super().save_checkpoint(*args, extra_ckpt=plain, **options)

    def resume(self, filename: str, **options: Any) -> Any:
        return super().resume(filename, **{**options, 'map_location': 'cpu'})

    def load_checkpoint(self, filename: str, *, callback: Any = None, **options: Any) -> Any:
        def with_state_dict(checkpoint: dict[str, Any]) -> None:
            if callback:
                callback(checkpoint)
            if 'state_dict' not in checkpoint:  # a file of bare weights
                checkpoint['state_dict'] = copy.copy(checkpoint)

        return super().load_checkpoint(filename, callback=with_state_dict, **options)

    def load_model_state_dict(self, state_dict: Any, **options: Any) -> None:
        """By way of a plain copy, which shows what mmengine's loader takes of the checkpoint."""
        with torch.random.fork_rng(devices=[]):
            plain = MODELS.build(copy.deepcopy(self._model_cfg))
        for tensor in plain.state_dict().values():
            if tensor.is_floating_point():
                tensor.fill_(math.nan)
        _load_checkpoint_to_model(plain, {'state_dict': state_dict}, **options)
        loaded = plain.state_dict()
        for name in [name for name, tensor in loaded.items() if tensor.isnan().all()]:
            del loaded[name]
        self.model.load_state_dict(loaded, strict=False)

    def optim_state_dict(self) -> dict[str, Any]:
        wrapper = self.optim_wrapper
        whole = FullyShardedDataParallel.optim_state_dict(self.model, wrapper.optimizer)
        return {**wrapper.state_dict(), **whole}

    def load_optim_state_dict(self, state_dict: dict[str, Any]) -> None:
        if any(isinstance(key, int) for key in state_dict['state']):
            raise ValueError(
                'This checkpoint is from a run without FSDP. Use load_from, not resume.'
            )
        whole = {key: state_dict[key] for key in ('state', 'param_groups')}
        own = FullyShardedDataParallel.optim_state_dict_to_load(
            model=self.model, optim=self.optim_wrapper.optimizer, optim_state_dict=whole
        )
        self.optim_wrapper.load_state_dict({**state_dict, **own})
