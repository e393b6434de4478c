"""Prove that a written child, as its own framework reads it, is the config that was planned."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator, Sequence

from mmfit.config.header import JSON_KEY
from mmfit.core.difference import differences, same
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import FitResult
from mmfit.core.tree import REMOVE, Edit, KeyPath, Opaque, Reference, Tree, lookup
from mmfit.estimation.estimator import Estimator
from mmfit.stacks import Workers

_OUR_FAULT = 'Nothing was written. Please report this as a bug in mmfit, with the config.'
_RELOADS = 16  # a choice between two values repeats itself this often once in 65,000 fits


def verified(
    result: FitResult, original: LoadedConfig, draft: Path, estimator: Estimator
) -> FitResult:
    """`result` with the estimate of the file at `draft`."""
    planned, workers = result.fitted, estimator.workers
    try:
        tree = workers.load_natively(draft, planned, estimator.workload.imports)
    except MMFitError as error:
        raise MMFitError(f'The fitted config does not load: {error.cause}', _OUR_FAULT) from error
    unplanned = dict(_unplanned(planned.tree, tree))
    for path in _steady(list(unplanned), original, planned.tree, workers):
        found, wanted = ('unset' if value is REMOVE else value for value in unplanned[path])
        key = Edit(path, None).key
        raise MMFitError(f'In the fitted config {key} is {found!r}, not {wanted!r}.', _OUR_FAULT)
    result = replace(result, after=estimator.estimate(replace(planned, tree=tree)))
    if not result.usable:
        raise MMFitError('The fitted config does not fit when it is read back.', _OUR_FAULT)
    return result


def _unplanned(planned: Tree, loaded: Tree) -> Iterator[tuple[KeyPath, tuple[Any, Any]]]:
    """The whole tree is compared: that shows each edit in effect, and nothing else changed."""
    # At the top, a file also holds imports, helper objects and variables of its own.
    keys = [key for key, value in planned.items() if not isinstance(value, (Reference, Opaque))]
    keys = [key for key in keys if key != JSON_KEY]
    loaded, planned = ({key: tree.get(key, REMOVE) for key in keys} for tree in (loaded, planned))
    for path, found, wanted in differences(loaded, planned, _same_shape):
        if path[-1] == '_scope_' and wanted is REMOVE:
            continue  # mmengine adds it to whatever comes from a `package::` base
        if isinstance(found, Opaque) and isinstance(wanted, Opaque):
            continue  # two pickles of one object need not be equal
        yield path, (found, wanted)


def _steady(
    paths: list[KeyPath], original: LoadedConfig, planned: Tree, workers: Workers
) -> list[KeyPath]:
    """`paths` without those that the original itself changes from load to load, as a timestamp."""
    first = original.file_tree or original.tree

    def is_as_at_first(tree: Tree, path: KeyPath) -> bool:
        return same(lookup(tree, *path), lookup(first, *path))

    edited = [path for path in paths if not is_as_at_first(planned, path)]
    if edited or original.path is None:
        return edited or paths
    for _ in range(_RELOADS):
        if paths:
            again = workers.load(original.package_path or original.path).tree
            paths = [path for path in paths if is_as_at_first(again, path)]
    return paths


def _same_shape(first: Sequence[object], second: Sequence[object]) -> bool:
    return type(first) is type(second) and len(first) == len(second)
