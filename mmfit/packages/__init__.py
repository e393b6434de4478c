"""The OpenMMLab packages that mmfit serves: one record for each package and generation.

A record says how to install and recognise the package, which task it trains, and where its train
script departs from its generation's usual ways. Any `Package` in a module of this folder is served.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from mmfit.core.job import Generation, LoadedConfig
from mmfit.core.plugins import discover
from mmfit.packages.record import Package
from mmfit.packages.unrecorded import unrecorded
from mmfit.tasks.base import Task

__all__ = ['FRAMEWORK_MODULES', 'NAMES', 'PACKAGES', 'Package', 'find_package', 'package_of']

PACKAGES = tuple(sorted(discover(__name__, Package), key=lambda package: package.name))
NAMES = tuple(dict.fromkeys(package.name for package in PACKAGES))
FRAMEWORK_MODULES = ('mmcv', 'mmengine', *NAMES)


def find_package(name: str, generation: Generation) -> Package | None:
    """The record that serves a config of that generation which names the package `name`."""
    served = (each for each in PACKAGES if each.generation == generation)
    return next((each for each in served if name in (each.name, *each.other_names)), None)


def package_of(config: LoadedConfig) -> Package:
    package = find_package(config.package, config.generation) or unrecorded(config.package)
    return _with_task(package, package.task.for_config(config.tree))


@lru_cache(maxsize=None)
def _with_task(package: Package, task: Task) -> Package:
    return package if task is package.task else replace(package, task=task)
