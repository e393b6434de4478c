"""What `mmfit diagnose` answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from mmfit.diagnose.place import Place

Cause = Literal[
    'cuda-train',
    'cuda-val',
    'fragmentation',
    'shared-gpu',
    'host-memory',
    'shared-memory',
    'ranks-out-of-step',
    'second-batch-size',
    'none',
]
HOST_CAUSES = ('host-memory', 'shared-memory')


@dataclass(frozen=True)
class Comparison:
    """Allocated MiB of one phase."""

    phase: str
    logged_mib: int | None
    estimated_mib: int | None


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    summary: str
    evidence: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    place: Place | None = None  # where memory ran out
    card: str | None = None
    gpus: int | None = None
    torch: str | None = None
    memory: tuple[Comparison, ...] = ()
    output: Path | None = None
    nothing_fits: bool = False
    error: str = ''  # why the file asked for with -o could not be made

    def advised(self, *advice: str) -> Diagnosis:
        return replace(self, advice=(*self.advice, *advice))
