"""What a config's data loader draws from, and what it puts in one batch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Sequence

from mmfit.config.pipelines import Route, dataset_root, routes, switch_pipelines
from mmfit.core.errors import ModelError
from mmfit.core.tree import lookup, type_name
from mmfit.runtime.batches.extremes import Feed
from mmfit.runtime.batches.task import Task

YOLOX_SKIPPED = ('Mosaic', 'RandomAffine', 'MixUp')


@dataclass(frozen=True)
class Share:
    """The part of each batch that is drawn from these datasets."""

    count: int
    feeds: tuple[Feed, ...]


def loader_config(cfg: Any, task: Task) -> dict[str, Any]:
    key = f'{task.phase}_dataloader'
    return (lookup(cfg, 'data', key) if task.legacy else cfg.get(key)) or {}


def stages(cfg: Any, task: Task, batch_size: int) -> list[list[Share]]:
    """The make-up of a batch in each stage of the run. Hooks can switch the pipeline late."""
    root = dataset_root(task.generation, task.phase)
    found = [route for route in routes(cfg, root) if route.pipelines]
    if not found:
        raise ModelError(
            f'{".".join(map(str, root))} has no pipeline, so its batches cannot be worked out.',
            'mmfit needs a dataset that is built from a `pipeline` list.',
        )
    feeds = [_feed(cfg, route, task, batch_size) for route in found]
    first = _shares(cfg, task, batch_size, dict(zip(found, feeds)))
    if task.phase != 'train':
        return [first]
    later = [
        [Feed(feed.dataset, (*feed.pipelines[:-1], lookup(cfg, *path))) for feed in feeds]
        for path in switch_pipelines(cfg)
    ]
    for hook in cfg.get('custom_hooks') or ():
        if type_name(hook) == 'YOLOXModeSwitchHook':
            skipped = hook.get('skip_type_keys', YOLOX_SKIPPED)
            later.append([_without(feed, skipped) for feed in feeds])
    return [first, *([Share(batch_size, _distinct(some))] for some in later)]


def groups_by_aspect(cfg: Any, task: Task) -> bool:
    if task.phase != 'train' or task.classifies or task.package == 'mmseg':
        return False
    loader = loader_config(cfg, task)
    if task.legacy:
        return not loader.get('class_aware_sampler')
    names = type_name(loader.get('batch_sampler')) + type_name(loader.get('sampler'))
    return 'AspectRatio' in names or 'Group' in names


def mixes_leftovers(cfg: Any, task: Task, batch_size: int) -> bool:
    """Whether what remains of both groups at the end of an epoch is put in one batch."""
    loader = loader_config(cfg, task)
    endless = type_name(loader.get('sampler')) == 'InfiniteSampler'
    # `drop_last` drops the remainder only when it makes one batch at most, as it must at size 2.
    dropped = batch_size <= 2 and lookup(loader, 'batch_sampler', 'drop_last')
    grouping = type_name(loader.get('batch_sampler')) == 'AspectRatioBatchSampler'
    return grouping and not endless and not dropped


def _feed(cfg: Any, route: Route, task: Task, batch_size: int) -> Feed:
    pipelines = [lookup(cfg, *path) for path in route.pipelines]
    if task.legacy and task.package == 'mmdet' and task.phase == 'val' and batch_size > 1:
        import warnings

        from mmdet.datasets import replace_ImageToTensor

        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            pipelines = [replace_ImageToTensor(pipeline) for pipeline in pipelines]
    feed = Feed(lookup(cfg, *route.dataset), tuple(pipelines))
    return _without(feed, lookup(cfg, *route.pipelines[-1][:-1], 'skip_type_keys') or ())


def _without(feed: Feed, skipped: Sequence[str]) -> Feed:
    outer = [step for step in feed.pipelines[-1] if type_name(step) not in skipped]
    return Feed(feed.dataset, (*feed.pipelines[:-1], outer))


def _distinct(feeds: Sequence[Feed]) -> tuple[Feed, ...]:
    return tuple({feed.key: feed for feed in feeds}.values())


def _shares(cfg: Any, task: Task, batch_size: int, feeds: dict[Route, Feed]) -> list[Share]:
    ratios = lookup(loader_config(cfg, task), 'sampler', 'source_ratio')
    root = (*dataset_root(task.generation, task.phase), 'datasets')
    if not ratios or len(ratios) != len(lookup(cfg, *root) or ()):
        return [Share(batch_size, _distinct(list(feeds.values())))]
    counts = [int(batch_size * ratio / sum(ratios)) for ratio in ratios]
    counts[0] = batch_size - sum(counts[1:])
    return [
        Share(count, _distinct([feeds[route] for route in routes(cfg, (*root, index))]))
        for index, count in enumerate(counts)
        if count
    ]
