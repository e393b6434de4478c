"""Leave out an epoch's last batch, in which a wide and a tall image pad each other."""

from __future__ import annotations

from mmfit.config import dialect_for
from mmfit.core.results import Change
from mmfit.levers.base import Lever, Option, Situation, Unavailable


def options(situation: Situation) -> list[Option]:
    dialect = dialect_for(situation.config)
    batch, edits = dialect.settings().train_batch, dialect.whole_batches()
    if not dialect.mixes_leftovers(batch):
        raise Unavailable('No batch mixes wide and tall images.')
    if dialect_for(situation.config.edited(edits)).mixes_leftovers(batch):
        raise Unavailable(f'At batch {batch}, the last batch but one can be mixed too.')
    why = "leave out an epoch's last batch, in which a wide and a tall image pad each other."
    return [
        Option(Change('drop-last', edits, why, cost='two random images fewer an epoch and GPU'))
    ]


LEVER = Lever(
    'drop-last',
    'train',
    options,
    changes_results=False,
    order=62,
    depends_on=(),
    least_left=lambda peak, option: peak,  # a forecast leaves that batch out anyway
    rebuilds_model=False,
)
