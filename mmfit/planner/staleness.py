"""Whether a fitted config's base has changed under it, and the command that fits it again."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

from mmfit.config.fingerprint import changed_since
from mmfit.config.header import Header, headers_along
from mmfit.config.option_words import option_words
from mmfit.core.command import as_argument, fit_command
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.stacks import Workers


@dataclass(frozen=True)
class Stale:
    child: str  # the config that was checked, or a fitted one among its bases
    changed: tuple[str, ...]
    refit: str  # to be run in the current folder
    by_hand: tuple[str, ...] = ()  # keys that it was fitted with, and the command cannot carry

    def __str__(self) -> str:
        lost = f'Set {", ".join(self.by_hand)} in the base first. ' if self.by_hand else ''
        return (
            f'The base of {self.child} has changed since the fit, in {", ".join(self.changed)}, '
            f'and the child still holds what was worked out before. {lost}To refit: {self.refit}'
        )


def find_stale(config: LoadedConfig, workers: Workers, python: str | None = None) -> Stale | None:
    """The furthest base comes first, since fitting it again changes those that inherit from it."""
    for path, header in reversed(list(headers_along(config.files))):
        if header.fingerprint:
            files = config.files if path == config.path else workers.load(path).files
            stale = _compare(path, header, files[1:], workers, python) if files[1:] else None
            if stale:
                return stale
    return None


def _compare(
    child: Path, header: Header, bases: Sequence[Path], workers: Workers, python: str | None
) -> Stale | None:
    name, written = training_base(header, bases, workers)
    base = replace(written.edited(header.overrides), overrides=header.overrides)
    changed = changed_since(header.fingerprint, base, header.target.gpus, header.options.base_batch)
    if not changed:
        return None
    settings = option_words(header.overrides, written.tree)
    more = ['-o', as_argument(_from_here(child)), '--force']
    more += ['--python', python] if python else []
    refit = fit_command(name, header.target, header.workload, header.options, settings.words, more)
    return Stale(_from_here(child), tuple(changed), refit, tuple(settings.lost))


def training_base(
    header: Header, bases: Sequence[Path], workers: Workers
) -> tuple[str, LoadedConfig]:
    """The nearest base that is a whole config: someone may have swapped it, or added another."""
    in_package = header.package_base.partition('::')[2]
    failures = []
    for path in bases:
        still_named = in_package and path.as_posix().endswith(f'/{in_package}')
        name = header.package_base if still_named else _from_here(path)
        try:
            return name, workers.load(name)
        except MMFitError as failure:
            failures.append(failure)
    raise failures[0]


def _from_here(path: Path) -> str:
    return os.path.relpath(path) if Path.cwd() in path.parents else str(path)
