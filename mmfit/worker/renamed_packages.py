"""Borrow parts from a package under its later name, as `mmcls.ConvNeXt` from mmpretrain."""

from __future__ import annotations

import sys
from typing import Iterator

from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Edit, KeyPath, walk
from mmfit.packages import find_package


def with_present_names(config: LoadedConfig) -> tuple[LoadedConfig, list[str]]:
    """The config to build, and a warning for each type in it that was renamed."""
    edits, warnings = [], []
    for path, written in _dotted_names(config):
        old, dot, rest = written.partition('.')
        package = find_package(old, config.generation)
        is_absent = old in sys.modules and sys.modules[old] is None  # hidden by the layout
        if dot and package and package.name != old and is_absent:
            edits.append(Edit(path, f'{package.name}.{rest}'))
            if path[-1] == 'type':
                warnings.append(
                    f'{written} was built from {package.name}, the later name of {old}.'
                )
    return config.edited(edits) if edits else config, list(dict.fromkeys(warnings))


def _dotted_names(config: LoadedConfig) -> Iterator[tuple[KeyPath, str]]:
    for path, node in walk(config.tree.get('model'), ('model',)):
        if isinstance(node.get('type'), str):
            yield (*path, 'type'), node['type']
    listed = ('custom_imports', 'imports')
    imports = dialect_for(config).custom_imports()
    is_list = bool(imports) and not isinstance(config.tree['custom_imports']['imports'], str)
    for index, module in enumerate(imports):
        yield (*listed, index) if is_list else listed, str(module)
