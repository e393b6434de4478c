"""Which package's class each part of a model is."""

from __future__ import annotations

from typing import Iterator

from mmfit.core.job import LoadedConfig
from mmfit.core.tree import KeyPath, Reference, Tree, walk
from mmfit.packages import Package, find_package, package_of


def owned_parts(config: LoadedConfig) -> Iterator[tuple[KeyPath, Tree, Package]]:
    """A `_scope_` holds for the parts inside too, and a prefix only for the type that has it."""
    owners: dict[KeyPath, Package] = {(): package_of(config)}
    for path, node in walk(config.tree.get('model'), ('model',)):
        declared = node.get('type')
        dotted = f'{declared.module}.' if isinstance(declared, Reference) else str(declared)
        named = find_package(dotted.partition('.')[0], config.generation) if '.' in dotted else None
        scoped = find_package(str(node.get('_scope_')), config.generation)
        outer = next(owners[path[:end]] for end in range(len(path), -1, -1) if path[:end] in owners)
        owners[path] = scoped or outer
        yield path, node, named or owners[path]
