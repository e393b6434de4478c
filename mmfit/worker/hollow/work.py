"""How much a trace has cost so far. It is counted, not timed, so every machine answers alike."""

from __future__ import annotations

from mmfit.worker.hollow.ledger import Ledger
from mmfit.worker.hollow.values import Call

HEAVY_FROM = 60_000  # several seconds, and more than stock configs take at their own batch
_ELEMENTS_PER_OP = 1 << 15  # computing so many values takes about as long as tracing one op


class Work:
    """In ops. Shortcuts begin only once a step is heavy."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._writes_before = ledger.writes
        self._elements_before = Call.elements_read

    @property
    def spent(self) -> int:
        elements = Call.elements_read - self._elements_before
        writes = self._ledger.writes - self._writes_before
        return len(self._ledger.sizes) + writes + elements // _ELEMENTS_PER_OP

    @property
    def is_heavy(self) -> bool:
        return self.spent > HEAVY_FROM
