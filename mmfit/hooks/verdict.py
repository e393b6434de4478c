"""What rank 0 finds before the first iteration and tells the others."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping

from mmfit.core.errors import MMFitError
from mmfit.core.job import Phase, Workload
from mmfit.hooks.live_edits import Plan

# Where the card proved too small although the estimate fits it, ask for this share of the estimate.
_DISTRUST = 0.85


class MisfitError(MMFitError):
    """The run would not fit in the memory that it has."""


@dataclass(frozen=True)
class Verdict:
    misfit: str = ''  # why the run does not fit, or ''
    remedy: str = ''
    doubtful: bool = False  # only warn, whatever `on_misfit` says
    broken: bool = False  # the run cannot go on, whatever `on_misfit` says
    plan: Plan | None = None  # to apply now
    predicted: Mapping[Phase, int] = field(default_factory=dict)  # allocated
    required: Mapping[Phase, int] = field(default_factory=dict)
    card_mib: int | None = None  # of the tightest rank, less what other processes hold
    config: Path | None = None  # the file that commands should name
    workload: Workload = Workload()
    gpus: int = 1

    def aim(self, short: Phase | None) -> tuple[int | None, frozenset[str]]:
        """The memory to fit to and the levers to force, after a phase really ran short."""
        if short is None or self.card_mib is None:
            return self.card_mib, frozenset()
        required = self.required.get(short, self.card_mib)
        if required > self.card_mib:
            return self.card_mib, frozenset()
        if short == 'val':  # a smaller card would squeeze training and might leave this alone
            return self.card_mib, frozenset({'val-cap'})
        return int(required * _DISTRUST), frozenset()

    def command(self, short: Phase | None = None) -> str:
        mib, forced = self.aim(short)
        options = ['--memory', f'{mib}MiB' if mib else 'SIZE']
        return self._command(*options, *(word for lever in forced for word in ('--with', lever)))

    def host_command(self, host_mib: int | None) -> str:
        limit = f'{host_mib}MiB' if host_mib else 'SIZE'
        return f'{self.command()} --host-memory {limit}'

    def _command(self, *options: str) -> str:
        words = ['mmfit', 'fit', str(self.config or 'CONFIG'), *options]
        if self.gpus > 1:
            words += ['--gpus', str(self.gpus)]
        if self.workload.image_size:
            words += ['--image-size', '{}x{}'.format(*self.workload.image_size)]
        if self.workload.objects:
            words += ['--objects', str(self.workload.objects)]
        for module in self.workload.imports:
            words += ['--import', module]
        return shlex.join(words)
