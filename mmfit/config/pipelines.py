"""Where a config keeps its pipelines: through dataset wrappers and hooks that switch them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator

from mmfit.core.job import Generation, Phase
from mmfit.core.tree import KeyPath, lookup, type_name

CAP_HOOK = 'ValCapHook'


@dataclass(frozen=True)
class Route:
    """The way from one dataset's files to the data loader."""

    dataset: KeyPath  # the innermost dataset, which reads the files
    pipelines: tuple[KeyPath, ...]  # innermost first; a mixing wrapper adds its own


def dataset_root(generation: Generation, split: str) -> KeyPath:
    return ('data', split) if generation == 'mmcv1' else (f'{split}_dataloader', 'dataset')


def routes(tree: Any, root: KeyPath) -> list[Route]:
    """One route for each innermost dataset under `root`."""
    return list(_routes(tree, root, ()))


def _routes(tree: Any, path: KeyPath, outer: tuple[KeyPath, ...]) -> Iterator[Route]:
    node = lookup(tree, *path)
    if isinstance(node, (list, tuple)):
        for index in range(len(node)):
            yield from _routes(tree, (*path, index), outer)
    elif isinstance(node, dict):
        inner = [k for k in ('dataset', 'datasets') if isinstance(node.get(k), (dict, list, tuple))]
        # A wrapper that replaced a plain dataset can inherit a `pipeline` that it never runs.
        runs_pipeline = not inner or (inner[0] == 'dataset' and not _only_resamples(node))
        if runs_pipeline and node.get('pipeline'):
            outer = ((*path, 'pipeline'), *outer)
        if inner:
            yield from _routes(tree, (*path, inner[0]), outer)
        else:
            yield Route(path, outer)


def _only_resamples(wrapper: dict[str, Any]) -> bool:
    return 'times' in wrapper or 'oversample_thr' in wrapper


def switch_pipelines(tree: Any) -> list[KeyPath]:
    """Pipelines that a hook puts in place of the training one late in the run."""
    hooks = lookup(tree, 'custom_hooks') or ()
    return [
        ('custom_hooks', index, 'switch_pipeline')
        for index, hook in enumerate(hooks)
        if lookup(hook, 'switch_pipeline')
    ]


def pipeline_paths(tree: Any, generation: Generation, phase: Phase) -> list[KeyPath]:
    """Every pipeline of a phase. Validation includes the test set's separate copy."""
    splits = ('train',) if phase == 'train' else ('val', 'test')
    paths = [
        path
        for split in splits
        for route in routes(tree, dataset_root(generation, split))
        for path in route.pipelines
    ]
    if phase == 'train':
        paths += switch_pipelines(tree)
    return list(dict.fromkeys(paths))


def result_cap(tree: Any) -> int | None:
    """The longest edge at which the config has validation results post-processed, if it caps it."""
    hooks = lookup(tree, 'custom_hooks') or ()
    return next((hook.get('max_edge') for hook in hooks if type_name(hook) == CAP_HOOK), None)
