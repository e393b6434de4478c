"""What a trace must show before a plan is trusted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection

from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Estimate, StepFacts
from mmfit.levers.base import Effect, as_sentence
from mmfit.levers.catalogue import GRADED
from mmfit.planner.plan import Plan

_RECOMPUTES_IN_AUTOCAST = (1, 8)


@dataclass(frozen=True)
class Hazard:
    levers: tuple[str, ...]  # those that cause it together, the main one first
    why: str
    at_this_batch: bool = False  # other batch sizes may be free of it


def own_hazard(levers: Collection[str], facts: StepFacts) -> Hazard | None:
    """The first fault that one of `levers` itself finds in a trace."""
    faults = ((name, GRADED[name].hazard(facts)) for name in sorted(levers))
    return next((Hazard((name,), as_sentence(fault)) for name, fault in faults if fault), None)


def find_hazard(
    plan: Plan, config: LoadedConfig, original: Estimate, after: StepFacts
) -> Hazard | None:
    """What `plan` broke. A fault that the user's own config has is not held against it."""
    before, levers = original.training.facts, sorted(plan.levers)

    def having(*effects: Effect) -> tuple[str, ...]:
        return tuple(name for each in effects for name in levers if GRADED[name].effect == each)

    def blame(*effects: Effect, why: str) -> Hazard:
        return Hazard(having(*effects) or tuple(levers), why)

    if plan.batch == 1 and after.pooled_batch_norms and not before.pooled_batch_norms:
        why = f'{after.pooled_batch_norms[0]} would normalise a single value.'
        return Hazard(having('shrinks_images'), why, at_this_batch=True)
    lost = after.without_gradient - before.without_gradient
    if not having('freezes'):
        lost |= before.trainable - after.trainable
    if lost:
        return blame('recomputes', 'freezes', why=f'{_some(lost)} would get no gradient.')
    if having('recomputes') and not after.checkpointed_calls:
        return blame('recomputes', 'freezes', why='The trace shows that nothing is recomputed.')
    dialect, torch = dialect_for(config), original.target.torch
    both = dialect.settings().amp and after.checkpointed_calls
    if both and having('recomputes', 'autocasts') and torch and torch < _RECOMPUTES_IN_AUTOCAST:
        why = 'Before torch 1.8, checkpointing recomputes outside autocast, which breaks AMP.'
        return blame('recomputes', 'autocasts', why=why)
    if not dialect.is_distributed(original.target.gpus):
        return None

    twice = after.reduced_twice - before.reduced_twice
    if twice:
        why = f'DDP would fail, because backward reaches {_some(twice)} twice.'
        return blame('recomputes', why=why)
    finds_unused = dialect.settings().find_unused_parameters
    late = after.frozen_late - before.frozen_late
    if late and not finds_unused:
        return blame('freezes', why=f'DDP would wait for {_some(late)}, frozen after wrapping.')
    if finds_unused and after.checkpointed_calls and having('recomputes', 'freezes'):
        why = 'It needs find_unused_parameters and checkpointing together, which DDP cannot do.'
        return blame('freezes', 'recomputes', why=why)
    return None


def ddp_warnings(config: LoadedConfig, original: Estimate, after: StepFacts) -> tuple[str, ...]:
    """Faults that only a distributed launch meets, and that the plan was not refused for."""
    before = original.training.facts
    finds_unused = dialect_for(config).settings().find_unused_parameters
    unreached = set() if finds_unused else after.without_gradient | after.frozen_late
    if dialect_for(config).is_distributed(original.target.gpus):
        if not unreached:
            return ()
        return (
            f'{_some(unreached)} got no gradient in the traced step of the original config. '
            'If that happens in training too, DDP needs find_unused_parameters=True.',
        )
    newly = (
        (finds_unused and after.checkpointed_calls and not before.checkpointed_calls)
        or after.reduced_twice - before.reduced_twice
        or (after.frozen_late - before.frozen_late) & unreached
    )
    if not newly:
        return ()
    return ('This plan works on one GPU only, without a launcher. For DDP, fit again with --gpus.',)


def _some(names: Collection[str]) -> str:
    first = min(names)
    return first if len(names) == 1 else f'{first} and {len(names) - 1} more parameters'
