"""Tie the running config to the file that it came from, so that a fitted child can inherit it."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mmfit.config.detect import PACKAGES
from mmfit.config.header import read_header
from mmfit.core.difference import edits_between
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Workload
from mmfit.core.tree import type_name, walk
from mmfit.hooks.run import Run

if TYPE_CHECKING:
    from mmfit.stacks import Workers

# The train scripts write these from their own arguments, whatever a config says.
_SET_BY_SCRIPTS = frozenset({'launcher', 'gpu_ids', 'device', 'seed', 'auto_resume'})
_KNOWN_PACKAGES = frozenset({'__main__', 'torch', 'mmcv', 'mmengine', *PACKAGES})


def running_config(workers: Workers, run: Run) -> LoadedConfig:
    """Whatever differs from the file, by --cfg-options or by a script, counts as an override."""
    running = workers.adopt(run.cfg)
    if run.source is None:
        return running
    try:
        written = workers.load(run.source)
    except MMFitError:
        return running  # the file has gone, or only loads in this process
    edits = edits_between(written.tree, running.tree)
    overrides = tuple(edit for edit in edits if edit.path[0] not in _SET_BY_SCRIPTS)
    return replace(written.edited(overrides), overrides=overrides, file_tree=written.tree)


def file_for_commands(config: LoadedConfig, run: Run) -> Path | None:
    """The user's own file where that says it all, else the dump."""
    overridden = {edit.path[0] for edit in config.overrides} - {'work_dir', 'resume', 'load_from'}
    return config.path if config.path and not overridden else run.dump or run.source


def fitted_gpus(config: LoadedConfig, run: Run) -> tuple[Path, int] | None:
    """The nearest fitted config that this run inherits, and the GPU count it was written for."""
    for path in config.files or filter(None, [run.source]):
        header = read_header(path) if path.is_file() else None
        if header is not None:
            return path, header.target.gpus
    return None


def with_fork_modules(workload: Workload, config: LoadedConfig, run: Run) -> Workload:
    """Add the modules of configured models that the train script imported by itself."""
    configured = {type_name(node) for _, node in walk(config.tree.get('model'))}
    kinds = (type(module) for module in run.steps.model.modules())
    modules = [
        kind.__module__
        for kind in kinds
        if kind.__name__ in configured
        and kind.__module__.partition('.')[0] not in _KNOWN_PACKAGES
        and getattr(sys.modules.get(kind.__module__), '__file__', None)
    ]
    return replace(workload, imports=tuple(dict.fromkeys([*workload.imports, *modules])))
