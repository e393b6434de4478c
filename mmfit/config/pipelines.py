"""Where a config keeps its pipelines: through dataset wrappers and hooks that switch them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator, Sequence

from mmfit.core.tree import KeyPath, lookup, type_name, walk

_FILE_KEYS = frozenset({'ann_file', 'data_root', 'img_dir', 'data_prefix'})


@dataclass(frozen=True)
class Route:
    """The way from one dataset's files to the data loader."""

    dataset: KeyPath  # the innermost dataset, which reads the files
    pipelines: tuple[KeyPath, ...]  # innermost first; a mixing wrapper adds its own


def routes(tree: Any, root: KeyPath, *, every_part: bool = False) -> list[Route]:
    """One route for each innermost dataset under `root`.

    `every_part` also enters wrappers of the user's own, whose use of their parts is unknown.
    """
    return list(_routes(tree, root, (), every_part))


def _routes(
    tree: Any, path: KeyPath, outer: tuple[KeyPath, ...], every_part: bool
) -> Iterator[Route]:
    node = lookup(tree, *path)
    parts: Sequence[str | int] = range(len(node)) if isinstance(node, (list, tuple)) else ()
    if isinstance(node, dict):
        parts = [k for k in ('dataset', 'datasets') if isinstance(node.get(k), (dict, list, tuple))]
        parts = [key for key in parts if node[key]] if every_part else parts[:1]
        if every_part and not parts and (_FILE_KEYS.isdisjoint(node) or not node.get('pipeline')):
            # Semi-supervised wrappers name their parts freely: sup, unsup, source, target.
            parts = [key for key, child in node.items() if _holds_dataset(key, child)]
        # A wrapper that replaced a plain dataset can inherit a `pipeline` that it never runs.
        resamples = 'times' in node or 'oversample_thr' in node
        runs_own = not parts or (parts[0] == 'dataset' and not resamples)
        if node.get('pipeline') and (runs_own or type_name(node) == 'CombinedDataset'):
            outer = ((*path, 'pipeline'), *outer)
        if not parts:
            yield Route(path, outer)
    for part in parts:
        yield from _routes(tree, (*path, part), outer, every_part)


def _holds_dataset(key: Any, value: Any) -> bool:
    if 'pipeline' in str(key) or 'transform' in str(key):
        return False
    return any(type_name(it).endswith('Dataset') or 'pipeline' in it for _, it in walk(value))


def switch_pipelines(tree: Any) -> list[KeyPath]:
    """Pipelines that a hook puts in place of the training one late in the run."""
    hooks = lookup(tree, 'custom_hooks') or ()
    paths: list[KeyPath] = []
    for index, hook in enumerate(hooks):
        paths += [('custom_hooks', index, key) for key in ('switch_pipeline', 'new_train_pipeline')]
        recipes = lookup(hook, 'schedule') if type_name(hook) == 'SwitchRecipeHook' else None
        for stage in range(len(recipes or ())):
            paths.append(('custom_hooks', index, 'schedule', stage, 'train_pipeline'))
    return [path for path in paths if lookup(tree, *path)]
