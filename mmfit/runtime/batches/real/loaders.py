"""Build a real dataset, and find how its loader draws and collates, as each generation does."""

from __future__ import annotations

import copy
import inspect
import sys
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, Callable, Iterable, Sequence

from torch.utils.data import BatchSampler

from mmfit.config import Dialect
from mmfit.config.native import to_native
from mmfit.core.tree import Tree, lookup, type_name
from mmfit.runtime.batches.frameworks import PhaseData

_MIXING_FREELY = ('', 'DefaultSampler', 'InfiniteSampler')


@dataclass(frozen=True)
class Loader:
    collate: Callable[[Sequence[Any]], Any]
    batches: Iterable[Sequence[int]] | None  # of indices, from a sampler with rules of its own


def build_dataset(description: Any, data: PhaseData) -> Any:
    generation = data.package.generation
    native = copy.deepcopy(to_native({'dataset': description}, generation).dataset)
    if generation == 'mmcv1':
        build = import_module(f'{data.package.name}.datasets').build_dataset
        if data.phase == 'train':
            return build(native)
        if isinstance(native, dict):
            native.pop('samples_per_gpu', None)
        return build(native, {'test_mode': True})

    from mmengine.registry import DATASETS

    dataset = DATASETS.build(native)
    if hasattr(dataset, 'full_init'):
        dataset.full_init()
    return dataset


def loader_of(dataset: Any, dialect: Dialect, data: PhaseData, size: int) -> Loader:
    make = _mmcv1_loader if data.package.generation == 'mmcv1' else _engine_loader
    return make(dataset, dialect, data, size)


def _engine_loader(dataset: Any, dialect: Dialect, data: PhaseData, size: int) -> Loader:
    from mmengine.registry import DATA_SAMPLERS

    settings = dialect.loader(data.phase)
    collate = partial(data.collate, loader=settings)
    if data.phase != 'train' or type_name(settings.get('sampler')) in _MIXING_FREELY:
        return Loader(collate, None)
    native = to_native(dict(settings, dataset=None), 'mmengine')
    sampler = DATA_SAMPLERS.build(native.sampler, default_args={'dataset': dataset, 'seed': 0})
    if not settings.get('batch_sampler'):
        return Loader(collate, BatchSampler(sampler, size, drop_last=False))
    arguments = {'sampler': sampler, 'batch_size': size}
    return Loader(collate, DATA_SAMPLERS.build(native.batch_sampler, default_args=arguments))


def _mmcv1_loader(dataset: Any, dialect: Dialect, data: PhaseData, size: int) -> Loader:
    from mmcv.parallel import collate

    build = _loader_builder(dataset, data)
    sampler = copy.deepcopy(lookup(dialect.tree, 'data', 'sampler', data.phase))
    # Such samplers are often written for a launcher only. The loader's process is never started.
    options: Tree = dict(dist=bool(sampler), shuffle=data.phase == 'train', seed=0)
    options['sampler_cfg'] = sampler
    accepted = inspect.signature(build).parameters
    loader = build(dataset, size, 1, **{key: options[key] for key in options if key in accepted})
    is_stock = getattr(loader.collate_fn, 'func', None) is collate
    return Loader(
        partial(data.collate, loader={}) if is_stock else loader.collate_fn,
        loader.batch_sampler if sampler else None,
    )


def _loader_builder(dataset: Any, data: PhaseData) -> Callable[..., Any]:
    """A project that brings its own loader keeps that beside its datasets."""
    name = type(dataset).__module__
    while name:
        found = vars(sys.modules.get(name, object)).get('build_dataloader')
        if found:
            return found
        name = name.rpartition('.')[0]
    return import_module(f'{data.package.name}.datasets').build_dataloader
