"""Compiled extensions: which have rules, and which the user trains with."""

from __future__ import annotations

import glob
import os
import sys
from pathlib import Path
from typing import Any, Iterable

from mmfit.core.kernels import DECLARED

# Never loaded, even where they are installed: they need a GPU and the torch they were built for.
REPLACED = frozenset(
    {
        *('MultiScaleDeformableAttention', 'DCNv3', 'xformers', 'flash_attn', 'triton'),
        *('selective_scan_cuda', 'selective_scan_cuda_core', 'selective_scan_cuda_oflex'),
        'causal_conv1d_cuda',
    }
)
WRAPPERS = frozenset({'DCNv4', 'mamba_ssm'})  # their Python runs, where it can be found
FOLLOWED_RELEASES = {'xformers': '0.0.20', 'flash_attn': '2.5.8', 'triton': '3.0.0'}
_NEAR_LEVELS = 4

training_path: list[str] = []  # where the Python that the user trains with finds its packages
vouched_for: set[str] = set()  # by --import or custom_imports


def top(module: str) -> str:
    return module.partition('.')[0]


def has_rules(module: str) -> bool:
    return _is_declared(module) or top(module) in REPLACED | WRAPPERS


def _is_declared(module: str) -> bool:
    return any(name.startswith(f'{module}.') for name in DECLARED)


def trains_with(module: str) -> bool:
    """Whether an import that fails in the worker, or is never tried, succeeds in training."""
    if module in vouched_for or _is_declared(module):
        return True
    return has_rules(module) and (
        top(module) in map(top, vouched_for) or _is_installed(top(module))
    )


def _is_installed(package: str) -> bool:
    folders = [*sys.path, *training_path]
    if package == 'triton':  # it comes with torch, and the worker's torch need not be training's
        mmcv = getattr(sys.modules.get('mmcv'), '__file__', None) or ''
        folders = [
            folder
            for folder in folders
            if mmcv.startswith(os.path.join(folder, 'mmcv', ''))
            or not os.path.isdir(os.path.join(folder, 'torch'))
        ]
    files = (os.path.join(folder, package, '__init__.py') for folder in folders)
    return any(map(os.path.isfile, files)) or is_built(package, folders)


def is_built(name: str, folders: Iterable[str]) -> bool:
    """For any Python: the worker's may be another than the one that it was compiled for."""
    stems = (glob.escape(os.path.join(folder, name)) for folder in folders)
    return any(file.endswith(('.so', '.pyd')) for stem in stems for file in glob.glob(f'{stem}.*'))


def is_declared_in_setup(name: str, importer: str) -> bool:
    """Whether a setup.py near the importing file builds an extension of this name."""
    folders = list(Path(importer).parents)[:_NEAR_LEVELS]
    scripts = (script for folder in folders for script in folder.glob('setup.py'))
    texts = (script.read_text(errors='replace') for script in scripts)
    return any('CUDAExtension' in text and name in text for text in texts)


def how_to_provide(module: str) -> str:
    if has_rules(module):
        return f'If you train with it, add --import {top(module)}.'
    return 'If you train with it, run mmfit where it is installed.'


def rule_for(expression: str) -> Any:
    """What takes the place of a name such as 'xformers.ops.unbind', or None."""
    package, name = top(expression), expression.rpartition('.')[2]
    if expression not in DECLARED and package not in REPLACED | WRAPPERS:
        return None
    if name == '__version__':
        return FOLLOWED_RELEASES.get(package)

    from mmfit.worker.hollow.kernels import KERNELS, timed

    if expression in DECLARED:
        return timed(DECLARED[expression])
    return KERNELS.get(f'{package}.{name}')
