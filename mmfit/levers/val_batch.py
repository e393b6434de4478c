"""Validate fewer images at a time."""

from __future__ import annotations

from mmfit.config import dialect_for
from mmfit.core.results import Change
from mmfit.levers.base import AlreadyApplied, Lever, Option, Situation, Unavailable


def options(situation: Situation) -> list[Option]:
    dialect = dialect_for(situation.config)
    now = dialect.settings().val_batch
    if now is None:
        raise Unavailable('The config has no validation.')
    if now == 1:
        raise AlreadyApplied('Validation already takes one image at a time.')

    def at(batch: int) -> Option:
        edits, why = dialect.val_batch(batch), f'{now} -> {batch} per GPU in validation.'
        return Option(Change('val-batch', edits, why, cost='validation takes longer'))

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
