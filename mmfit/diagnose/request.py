"""What the user asked `mmfit diagnose` for, and the workers that serve it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from mmfit.core.atomic import drafted, publish
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Target, Workload
from mmfit.stacks import Workers


@dataclass(frozen=True)
class Request:
    path: Path | None  # None for standard input
    target: Target  # the log fills in what this leaves open
    gpus: int | None  # None where --gpus was left out
    workload: Workload
    output: Path | None
    force: bool
    workers: Workers
    progress: Callable[[str], None]

    @property
    def name(self) -> str:
        return str(self.path or 'Standard input')

    def check_output(self, config: LoadedConfig | None = None) -> None:
        output = self.output
        if output is None or not os.path.lexists(output):
            return
        inputs = filter(None, (self.path, *(config.files if config else ())))
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise MMFitError(f'{output} is being diagnosed.', 'Name another file with -o.')
        if output.is_dir():
            raise MMFitError(f'{output} is a folder.', 'Give -o the name of a file.')
        if not self.force:
            raise MMFitError(f'{output} already exists.', 'Pass --force to replace it.')

    def write(self, content: bytes, config: LoadedConfig | None) -> None:
        assert self.output is not None
        self.check_output(config)
        with drafted(self.output, content) as draft:
            publish(draft, self.output, force=self.force)
