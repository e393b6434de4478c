"""Choose the worker's Python, and install what is missing where that is allowed."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Callable, Iterable, Iterator, Mapping

from mmfit.core.errors import NoWorkerError
from mmfit.core.job import Generation
from mmfit.packages import Package
from mmfit.stacks import install, pins
from mmfit.stacks.environment import Environment


class Provider:
    def __init__(
        self,
        python: str | os.PathLike[str] | None,
        may_install: bool,
        notify: install.Notify,
        confirm: Callable[[str], bool] | None,
    ) -> None:
        self._python = python or os.environ.get('MMFIT_PYTHON')
        self._may_install = may_install
        self._confirm = confirm
        self._intact: set[Path] = set()
        self._beyond_repair: set[Path] = set()
        self.notify = notify

    @cached_property
    def home(self) -> Environment:
        """Where mmfit is installed, which is usually where the user trains."""
        return Environment()

    @cached_property
    def chosen(self) -> Environment | None:
        return Environment(self._python) if self._python else None

    @cached_property
    def _built(self) -> Environment | None:
        return _built_environment()

    def tracing_python(self, packages: Iterable[Package]) -> Environment:
        needs = (need for package in packages for need in package.compiled_needs.items())
        return self._python_with({**pins.COMPILED_NEEDS, **dict(needs)})

    def _python_with(self, needs: Mapping[str, str]) -> Environment:
        """The first Python with a recent torch and `needs` (module: name to install)."""
        for environment in self._candidates():
            if not _shortcoming(environment, needs):
                return environment
        if self.chosen:
            packages = [name for module, name in needs.items() if not self.chosen.locate(module)]
            remedy = 'Leave out --python and MMFIT_PYTHON, and run: mmfit setup'
            if _can_trace(self.chosen):
                remedy = 'Run: ' + shlex.join(
                    [self.chosen.python, '-m', 'pip', 'install', *packages]
                )
            raise NoWorkerError(f'{self.chosen.python} {_shortcoming(self.chosen, needs)}.', remedy)
        return self._offer_environment(f'This Python {_shortcoming(self.home, needs)}.', needs)

    def loading_python(self) -> Environment:
        """Reading a config needs mmengine but no torch."""
        for environment in self._candidates():
            if environment.version_of('mmengine') >= pins.OLDEST_MMENGINE:
                return environment
        return self._python_with({'numpy': 'numpy', 'yaml': 'pyyaml'})

    def any_python(self) -> Environment:
        """The likeliest worker, so that what it installs is byte-compiled for the right Python."""
        return next(filter(_can_trace, self._candidates()), self.chosen or self.home)

    def stack(self, generation: Generation, environment: Environment) -> Path:
        folder = install.stack_folder(generation)
        if folder in self._intact and folder.is_dir():
            return folder
        if self._may_install:
            install.install_stack(generation, environment.python, self.notify)
        elif not install.has_stack(generation):
            state = 'damaged' if folder.exists() else 'not'
            raise NoWorkerError(
                f"The packages for {generation} configs are {state} in mmfit's cache.",
                f'Install them (about {pins.STACK_DOWNLOAD}) with: mmfit setup {generation}',
            )
        self._intact.add(folder)
        return folder

    def optional_stack(self, generation: Generation, environment: Environment) -> Path | None:
        """For a user who has the packages: the stack, if it is there and sound or repairable."""
        folder = install.stack_folder(generation)
        if folder.is_dir() and folder not in self._beyond_repair:
            with suppress(NoWorkerError):
                return self.stack(generation, environment)
            self._beyond_repair.add(folder)
        return None

    def _candidates(self) -> Iterator[Environment]:
        if self.chosen:
            yield self.chosen
            return
        yield self.home
        if self._built:
            yield self._built

    def _offer_environment(self, cause: str, needs: Mapping[str, str]) -> Environment:
        offer = (
            f'{cause} Build a separate environment for mmfit in its cache? It downloads about '
            f'{pins.WORKER_DOWNLOAD} and leaves your packages alone.'
        )
        if not (self._may_install and self._confirm and self._confirm(offer)):
            raise NoWorkerError(
                cause,
                'Name another Python with --python or MMFIT_PYTHON, or build one in '
                f"mmfit's cache (about {pins.WORKER_DOWNLOAD} to download) with: mmfit setup",
            )

        def works() -> bool:
            built = _built_environment()
            return built is not None and not _shortcoming(built, needs)

        self._built = Environment(install.build_worker_environment(self.notify, works))
        return self._built


def _built_environment() -> Environment | None:
    with suppress(NoWorkerError):  # absent or damaged: either way it has to be built
        return Environment(install.worker_python())
    return None


def _can_trace(environment: Environment) -> bool:
    return environment.torch is not None and environment.torch >= pins.OLDEST_TRACING_TORCH


def _shortcoming(environment: Environment, needs: Mapping[str, str]) -> str:
    if not _can_trace(environment):
        found = 'torch {}.{}'.format(*environment.torch) if environment.torch else 'no torch'
        return 'has {}, and tracing needs torch {}.{} or later'.format(
            found, *pins.OLDEST_TRACING_TORCH
        )
    missing = [name for module, name in needs.items() if not environment.locate(module)]
    return f'lacks {", ".join(missing)}, which the model code imports' if missing else ''
