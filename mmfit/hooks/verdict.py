"""The run that rank 0 checks before the first iteration, and what it then tells the others."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Mapping

from mmfit.core.command import fit_command
from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, Phase, Target, Workload
from mmfit.core.results import FitOptions
from mmfit.hooks.stored_plan import StoredPlan
from mmfit.levers.catalogue import named

# Where the card proved too small although the estimate fits it, ask for this share of the estimate.
_DISTRUST = 0.85


class MisfitError(MMFitError):
    """The run would not fit in the memory that it has."""


@dataclass(frozen=True)
class Run:
    """What the check needs to know about a run, whichever generation drives it."""

    cfg: Any  # the resolved Config, as the run uses it
    source: Path | None  # the file that the user trains
    dump: Path | None  # the run's own copy of it, with --cfg-options applied
    work_dir: Path
    model: Any  # without its DDP or DataParallel wrapper
    optimizer: Any
    validates: bool
    resumes: bool
    measurable: bool = True  # False while the model is not yet what it will be
    still_to_come_mib: int = 0  # what other hooks have yet to put on the GPU


@dataclass(frozen=True)
class Verdict:
    misfit: str = ''  # why the run does not fit, or ''
    remedy: str = ''
    doubtful: bool = False  # only warn, whatever `on_misfit` says
    broken: bool = False  # the run cannot go on, whatever `on_misfit` says
    plan: StoredPlan | None = None  # to apply now
    predicted: Mapping[Phase, int] = field(default_factory=dict)  # allocated
    required: Mapping[Phase, int] = field(default_factory=dict)
    card_mib: int | None = None  # of the tightest rank, less what other processes hold
    config: Path | None = None  # the file that commands should name
    workload: Workload = Workload()
    gpus: int = 1
    checked: bool = False  # by an estimate or a trial

    def aim(self, short: Phase | None) -> tuple[int | None, frozenset[str]]:
        """The memory to fit to and the levers to force, after a phase really ran short."""
        card = self.card_mib
        if short is None or card is None or self.required.get(short, card) > card:
            return card, frozenset()
        if short == 'val':  # a smaller card would squeeze training and might leave this alone
            return card, named(lambda lever: lever.last_resort and lever.relieves == short)
        return int(self.required.get(short, card) * _DISTRUST), frozenset()

    def command(self, short: Phase | None = None, host_mib: int | None = None) -> str:
        mib, forced = self.aim(short)
        target = Target(Card('', mib) if mib else None, self.gpus, host_memory_mib=host_mib)
        config = str(self.config or 'CONFIG')
        return fit_command(config, target, self.workload, FitOptions(forced=forced))

    def estimate_command(self) -> str:
        """A command that leaves the dataset's survey in the cache."""
        imports = (word for module in self.workload.imports for word in ('--import', module))
        return shlex.join(['mmfit', 'estimate', str(self.config or 'CONFIG'), *imports])
