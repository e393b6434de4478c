"""Everything that decides which code a worker process runs."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

from mmfit.core.cache_folder import cache_dir
from mmfit.packages import NAMES
from mmfit.stacks.environment import Environment, foreign_environ

MMFIT_FOLDER = Path(os.path.abspath(__file__)).parent.parent


@dataclass(frozen=True)
class Layout:
    """Configs with equal layouts share a process."""

    environment: Environment
    lender: Environment  # the user's own, for their imports that `environment` lacks
    modules: tuple[Path, ...] = ()  # packages and modules to import from exactly these places
    roots: tuple[Path, ...] = ()  # the user's project folders, ahead of installed packages
    stacks: tuple[Path, ...] = ()  # pinned stacks, behind installed packages
    hidden: tuple[str, ...] = ()  # modules that must not be imported
    # What the config adds to the packages, in order. An import can register, replace or patch
    # anything and cannot be undone, so each list gets a process of its own.
    own_imports: tuple[str, ...] = ()
    optional_imports: tuple[str, ...] = ()  # those of them that training may lack
    script: Path | None = None  # a config whose own code uses the packages, and may do the same
    script_cwd: Path | None = None  # where it runs, and so where its imports may come from

    def with_script(self, file: Path) -> Layout:
        return replace(self, script=file, script_cwd=Path.cwd())

    def command(self) -> list[str]:
        """Starts a worker or, with a script and its arguments appended, runs that in its place."""
        modules = (MMFIT_FOLDER, *self.modules)
        settings = {
            'modules': {module_name(place): str(place.parent) for place in modules},
            'guests': [module_name(place) for place in modules if self._is_guest(place)],
            'roots': list(map(str, self.roots)),
            'stacks': list(map(str, self.stacks)),
            'vouched_for': [it for it in self.own_imports if it not in self.optional_imports],
            'hidden': self.hidden,
            'packages': NAMES,
            'lender_path': self.lender.path,
            'bytecode': str(cache_dir() / 'bytecode'),
        }
        bootstrap = MMFIT_FOLDER / 'worker' / 'bootstrap.py'
        return [self.environment.python, str(bootstrap), json.dumps(settings)]

    def environ(self) -> dict[str, str]:
        environ = dict(os.environ) if self.environment.is_home else foreign_environ()
        # A worker that a training job starts is not one of its ranks, and uses no GPU.
        for name in ('RANK', 'LOCAL_RANK', 'WORLD_SIZE', 'LOCAL_WORLD_SIZE'):
            environ.pop(name, None)
        environ.update(
            CUDA_VISIBLE_DEVICES='',
            # Left to itself, glibc keeps freed tensors in a heap that grows with every image.
            MALLOC_MMAP_THRESHOLD_=str(1 << 19),
            MPLBACKEND='agg',
            PYTHONHASHSEED='0',
            PYTHONIOENCODING='utf-8',
        )
        return environ

    def _is_guest(self, place: Path) -> bool:
        """Whether it belongs neither to the worker's Python nor to the cache."""
        installed_here = place.parent.name.endswith('-packages') and (
            str(place.parent) in self.environment.path
        )
        return not installed_here and place.parent not in self.stacks


def module_name(place: Path) -> str:
    return place.name.partition('.')[0]
