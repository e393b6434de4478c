"""Validate fewer images at a time."""

from __future__ import annotations

from mmfit.config import dialect_for
from mmfit.core.job import PHASE_NAMES
from mmfit.core.results import Change
from mmfit.levers.base import AlreadyApplied, Lever, Option, Situation, Unavailable


def options(situation: Situation) -> list[Option]:
    dialect, phase = dialect_for(situation.config), situation.estimator.workload.evaluated
    run = dialect.tested(tta=False) if phase == 'test' else situation.config
    now, name = dialect_for(run).settings().val_batch, PHASE_NAMES[phase]
    if now is None:
        raise Unavailable('The config has no validation.')
    if now == 1:
        raise AlreadyApplied(f'{name.capitalize()} already takes one image at a time.')

    def at(batch: int) -> Option:
        edits, why = dialect.val_batch(batch, phase), f'{now} -> {batch} per GPU in {name}.'
        return Option(Change('val-batch', edits, why, cost=f'{name} takes longer'))

    return [at(now >> halvings) for halvings in range(1, now.bit_length())]


LEVER = Lever(
    'val-batch',
    'val',
    options,
    changes_results=False,
    order=70,
    rebuilds_model=False,
    undone_by_resume=False,
    spares_host=True,
)
