"""What another batch does depends on the config, so a live fit judges it by the plan's edits."""

from __future__ import annotations

from typing import Sequence

from mmfit.core.results import Change
from mmfit.levers.batch import BATCH
from mmfit.levers.catalogue import GRADED, named


def refusal_of_batch(
    changes: Sequence[Change], allowed: frozenset[str], not_live: frozenset[str]
) -> str:
    """Why the run may not take the plan's batch, to follow 'a smaller one', or ''."""
    own = [change for change in changes if change.lever not in GRADED]
    keys = [edit.key for change in own for edit in change.edits if edit.path[0] == 'model']
    if keys and named(lambda lever: lever.rebuilds_model) <= not_live:
        return f'sets {keys[0]}, and a rebuilt model would lose the hooks attached to this one.'
    if any(change.changes_results for change in own) and BATCH.name not in allowed:
        return f'changes its results. allow={[BATCH.name]} accepts that.'
    return ''
