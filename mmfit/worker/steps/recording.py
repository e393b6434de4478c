"""Run one hollow step and hand back its ledger."""

from __future__ import annotations

import functools
import math
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any, Iterable
from unittest import mock

import torch
from torch import Tensor, nn

from mmfit.config import dialect_for
from mmfit.config.optimizers import is_zero
from mmfit.core.job import LoadedConfig, Settings
from mmfit.core.kernel_work import KernelWork, StepWork
from mmfit.core.tree import lookup
from mmfit.core.units import MIB
from mmfit.runtime.batches import largest_augments
from mmfit.runtime.trained_model import (
    add_late_losses,
    backbones,
    has_mask_per_positive,
    saturate_sampling,
    score_thresholds,
)
from mmfit.worker.hollow.device import hollow_device, move_to_device
from mmfit.worker.hollow.ledger import Ledger
from mmfit.worker.hollow.mode import HollowMode, Platform
from mmfit.worker.hollow.peak import peak_bytes
from mmfit.worker.hollow.scratch import size_of
from mmfit.worker.steps.building import build_model
from mmfit.worker.steps.fsdp_units import Units, block_types
from mmfit.worker.steps.hollow_steps import HOLLOW_STEPS, Observer
from mmfit.worker.steps.optimizers import update_one_share
from mmfit.worker.steps.shortcuts import shortcuts
from mmfit.worker.steps.unknown_hooks import thaw, unfollowed_hooks

_DDP_BUCKET_BYTES = 25 << 20
_WORTH_NAMING_BYTES = 32 << 20  # the safety margin covers less
_WITH_OVERHEADS = 1.25  # fragmentation, workspaces and the margin grow with what is allocated
_EXACT_ASSIGNMENT = 8  # times the usual effort: enough to assign every prior to real objects


@dataclass(frozen=True)
class Job:
    config: LoadedConfig
    cfg: Any  # the generation's own Config
    settings: Settings
    platform: Platform
    distributed: bool
    ranks: int = 1  # where their number changes the step


def record_training(job: Job, model: nn.Module, data: Any) -> dict[str, Any]:
    """The step, and what unknown hooks could add to it. That can take a second trace."""
    recorded = record_training_step(job, model, data)
    thawing_mib = functools.lru_cache(None)(lambda: _thawing_mib(job, data, recorded))
    hooks = dict.fromkeys(unfollowed_hooks(job.config, job.cfg, thawing_mib))
    recorded['unfollowed'] += map(asdict, hooks)
    return recorded


def _thawing_mib(job: Job, data: Any, recorded: dict[str, Any]) -> int | None:
    """The most that the step can grow by if nothing in the model stays frozen."""
    model = build_model(job.cfg, job.config)
    thaw(model)
    try:
        with largest_augments(model):
            thawed = record_training_step(job, model, data)
    except Exception:  # some part cannot train, so the hook is named without a bound
        return None
    return max(math.ceil((_most_held(thawed) - _most_held(recorded)) * _WITH_OVERHEADS / MIB), 0)


def _most_held(recorded: dict[str, Any]) -> float:
    """A later step runs beside the optimizer's state, which the first makes only at its end."""
    events, sizes = recorded['events'], recorded['sizes']
    freed = {-event for event in events if event < 0}
    kept = (e - 1 for e in events[recorded['step_start'] :] if e > 0 and e not in freed)
    state = sum(sizes[index] for index in kept if recorded['categories'][index] == 'optimizer')
    return peak_bytes(events, sizes) + state


def record_training_step(job: Job, model: nn.Module, data: Any) -> dict[str, Any]:
    with hollow_device(job.platform, amp=job.settings.amp is not None) as mode:
        steps, shapes = _set_up(job, model, mode)
        saturate_sampling(model)
        add_late_losses(model, job.config.tree)
        if has_mask_per_positive(model, job.config.tree):
            mode.effort_limit *= _EXACT_ASSIGNMENT
        steps.build_optimizer(job.cfg)
        observer = Observer(model, mode, in_buckets=job.distributed and job.settings.bucket_view)
        is_sharded = any(map(is_zero, dialect_for(job.config).optimizers().values()))
        if is_sharded:
            update_one_share(getattr(steps.optimizer, 'optimizer', steps.optimizer), job.ranks)
        strategy = dialect_for(job.config).fsdp() and job.cfg.strategy
        units = strategy and Units(model, lookup(strategy, 'model_wrapper', 'auto_wrap_policy'))
        if job.distributed and not units:
            _allocate_buckets(mode.ledger, observer.wrapped.values())
        averages = dialect_for(job.config).ema_copies()
        for _ in range(averages):
            for tensor in (*model.parameters(), *model.buffers()):
                mode.ledger.allocate(size_of(tensor), 'ema')
        steps.report_to(observer)
        start = _begin_step(mode)
        with _statistics_from_all_ranks(job, model), shortcuts(mode, model):
            steps.train(data)
        iteration = observer.step_work + [_averaging(model)] * averages
        gradients = sum(map(size_of, observer.wrapped.values())) * job.distributed
        facts = {'block_types': block_types(model)}
        facts.update(units.facts(observer.with_gradient()) if units else {})
        work = StepWork(
            iteration,
            mode.kernels.take(),
            gradient_bytes=gradients * (not units),
            synced_norms=observer.synced_norms,
            broadcast_bytes=gradients * is_sharded,
            sharded_bytes=sum(map(size_of, model.parameters())) * bool(units),
        )
        return _result(mode, start, shapes, {**observer.finish(), **facts}, work)


def _averaging(model: nn.Module) -> KernelWork:
    """An EMA hook scales each of its tensors and adds to it, after every iteration."""
    tensors = [*model.parameters(), *model.buffers()]
    launches = 2 * len(tensors)
    return KernelWork(launches, launches, streamed=5 * sum(map(size_of, tensors)))


def record_validation(job: Job, model: nn.Module, data: Any) -> dict[str, Any]:
    with hollow_device(job.platform, amp=job.settings.val_amp) as mode:
        steps, shapes = _set_up(job, model, mode)
        model.eval()
        mode.score_thresholds = score_thresholds(job.config.tree)
        start = _begin_step(mode)
        with torch.no_grad(), shortcuts(mode, model):
            steps.validate(data)
        mode.ledger.close()
        shortfall = mode.candidates.shortfall()
        if shortfall and shortfall[1] >= _WORTH_NAMING_BYTES:
            mode.note_unfollowed(*shortfall)
        recorded = _result(mode, start, shapes, {}, StepWork(mode.kernels.take()))
    if job.settings.tests:
        hooks = unfollowed_hooks(job.config, job.cfg, thawing_mib=lambda: 0, testing=True)
        recorded['unfollowed'] += map(asdict, dict.fromkeys(hooks))
    return recorded


def _set_up(job: Job, model: nn.Module, mode: HollowMode) -> tuple[Any, list[list[int]]]:
    """The model's steps, and a list that fills with the shapes of what the backbone is fed."""
    move_to_device(model, mode)
    steps = HOLLOW_STEPS[job.config.generation](model, job.config, job.settings)
    steps.prepare_model()
    steps.set_late_clock()
    shapes: list[list[int]] = []

    def note_input(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if inputs and isinstance(inputs[0], Tensor) and inputs[0].dim() >= 4:
            shapes.append(list(inputs[0].shape))
            mode.ledger.label(inputs[0], 'inputs')

    for part in backbones(model) or model.children():
        part.register_forward_pre_hook(note_input)
    return steps, shapes


def _begin_step(mode: HollowMode) -> int:
    mode.ledger.settle()
    mode.kernels.take()
    mode.ledger.category = 'activations'
    return len(mode.ledger.events)


def _allocate_buckets(ledger: Ledger, parameters: Iterable[Tensor]) -> None:
    bucket = 0
    for parameter in parameters:
        bucket += size_of(parameter)
        if bucket >= _DDP_BUCKET_BYTES:
            ledger.allocate(bucket, 'ddp')
            bucket = 0
    ledger.allocate(bucket, 'ddp')


def _statistics_from_all_ranks(job: Job, model: nn.Module) -> Any:
    """With no process group SyncBN acts as plain BN, which refuses one value per channel."""
    if job.distributed and any(isinstance(part, nn.SyncBatchNorm) for part in model.modules()):
        return mock.patch.object(nn.functional, '_verify_batch_size', lambda size: None)
    return nullcontext()


def _result(
    mode: HollowMode, start: int, shapes: list[list[int]], facts: dict[str, Any], work: StepWork
) -> dict[str, Any]:
    """The fields of `mmfit.estimation.trace.Trace` that the step itself decides."""
    ledger = mode.ledger
    return {
        'events': ledger.events[:start] + ledger.without_tiny_temporaries(start),
        'step_start': start,
        'sizes': ledger.sizes,
        'categories': ledger.categories,
        'origins': [[index, *origin] for index, origin in ledger.origins.items()],
        'convolutions': [[index, *call] for index, call in ledger.convolutions.items()],
        'work': work,
        'used_blas': mode.used_blas,
        'input_shape': max(shapes, key=lambda shape: torch.Size(shape).numel(), default=[]),
        'facts': {**facts, 'amp_hazards': list(mode.amp_hazards), 'suits_bf16': mode.suits_bf16},
        'warnings': list(mode.warnings),
        'unfollowed': list(map(asdict, mode.unfollowed.values())),
    }
