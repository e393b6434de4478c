"""Levers and packages are one file each, found by looking in their folder."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from typing import TypeVar

T = TypeVar('T')


def discover(folder: str, kind: type[T]) -> list[T]:
    """Every `kind` that a module of the Python package `folder` holds at its top level."""
    names = sorted(module.name for module in pkgutil.iter_modules(sys.modules[folder].__path__))
    modules = (importlib.import_module(f'{folder}.{name}') for name in names)
    found = (value for module in modules for value in vars(module).values())
    return list({id(value): value for value in found if isinstance(value, kind)}.values())
