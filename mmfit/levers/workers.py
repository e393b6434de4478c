"""Fewer data loader processes, for a job that runs out of host RAM."""

from __future__ import annotations

from mmfit.config import dialect_for
from mmfit.core.results import Change
from mmfit.levers.base import AlreadyApplied, Lever, Option, Situation


def options(situation: Situation) -> list[Option]:
    dialect = dialect_for(situation.config)
    settings = dialect.settings()
    now = {'training': settings.train_workers}
    if settings.val_batch is not None:
        now['validation'] = settings.val_workers
    most = max(now.values())
    if most == 0:
        raise AlreadyApplied('The data loaders use no worker processes.')

    def capped(cap: int) -> Option:
        lowered = {loader: count for loader, count in now.items() if count > cap}
        # Both are restated, since one loader may take its count from the other's key.
        edits = dialect.workers(*(min(count, cap) for count in now.values()))
        steps = ' and '.join(f'{count} -> {cap} in {loader}' for loader, count in lowered.items())
        why = f'{steps}, per GPU, to save host RAM.'
        change = Change('workers', edits, why, cost='the GPU may wait for data')
        stalls = ('With no loader workers the GPU waits while each batch is read.',)
        return Option(change, warnings=stalls if cap == 0 else ())

    # Whoever asks for this lever wants more than one worker gone.
    first = most // 2 if situation.forced else most - 1
    return [capped(cap) for cap in range(first, -1, -1)]


LEVER = Lever(
    'workers',
    'host',
    options,
    changes_results=False,
    order=80,
    rebuilds_model=False,
    undone_by_resume=False,
    last_resort=True,
    spares_host=True,
)
