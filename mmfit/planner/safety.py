"""What a trace must show before a plan is trusted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection

from mmfit.core.results import StepFacts
from mmfit.levers.base import Effect, as_sentence
from mmfit.levers.catalogue import GRADED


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
    before: StepFacts,
    after: StepFacts,
    levers: Collection[str],
    *,
    batch: int,
    gpus: int,
    find_unused_parameters: bool,
) -> Hazard | None:
    """What `levers` broke. A fault that the user's own config has is not held against them."""

    def having(*effects: Effect) -> tuple[str, ...]:
        return tuple(name for each in effects for name in levers if GRADED[name].effect == each)

    def blame(*effects: Effect, why: str) -> Hazard:
        return Hazard(having(*effects) or tuple(levers), why)

    if batch == 1 and after.pooled_batch_norms and not before.pooled_batch_norms:
        why = f'{after.pooled_batch_norms[0]} would normalise a single value.'
        return Hazard(having('shrinks_images'), why, at_this_batch=True)
    lost = after.without_gradient - before.without_gradient
    if not having('freezes'):
        lost |= before.trainable - after.trainable
    if lost:
        return blame('recomputes', 'freezes', why=f'{_some(lost)} would get no gradient.')
    if having('recomputes') and not after.checkpointed_calls:
        return blame('recomputes', 'freezes', why='The trace shows that nothing is recomputed.')
    if gpus == 1:
        return None

    twice = after.reduced_twice - before.reduced_twice
    if twice:
        why = f'DDP would fail, because backward reaches {_some(twice)} twice.'
        return blame('recomputes', why=why)
    late = after.frozen_late - before.frozen_late
    if late and not find_unused_parameters:
        return blame('freezes', why=f'DDP would wait for {_some(late)}, frozen after wrapping.')
    if find_unused_parameters and after.checkpointed_calls and having('recomputes', 'freezes'):
        why = 'It needs find_unused_parameters and checkpointing together, which DDP cannot do.'
        return blame('freezes', 'recomputes', why=why)
    return None


def ddp_warnings(
    before: StepFacts, after: StepFacts, *, gpus: int, find_unused_parameters: bool
) -> tuple[str, ...]:
    """Faults that only a distributed launch meets, and that the plan was not refused for."""
    conflict = bool(find_unused_parameters and after.checkpointed_calls)
    unreached = set() if find_unused_parameters else after.without_gradient | after.frozen_late
    if gpus > 1:
        if not unreached:
            return ()
        return (
            f'{_some(unreached)} got no gradient in the traced step of the original config. '
            'If that happens in training too, DDP needs find_unused_parameters=True.',
        )
    newly = (
        (conflict and not before.checkpointed_calls)
        or after.reduced_twice - before.reduced_twice
        or (after.frozen_late - before.frozen_late) & unreached
    )
    if not newly:
        return ()
    return ('This plan works on one GPU only, without a launcher. For DDP, fit again with --gpus.',)


def _some(names: Collection[str]) -> str:
    first = min(names)
    return first if len(names) == 1 else f'{first} and {len(names) - 1} more parameters'
