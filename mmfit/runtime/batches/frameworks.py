"""How mmcv 1.x and mmengine each build transforms, feed them and collate their results."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, Callable, ClassVar, ContextManager, Sequence

import torch

from mmfit.core.job import Phase
from mmfit.core.tree import Tree, lookup, type_name, walk
from mmfit.packages import Package
from mmfit.tasks.base import Example, Labels, Task
from mmfit.tasks.samples import SHARED_FROM_BYTES, byte_size, is_container, unwrap

# A larger stack is one image expanded along the batch. A device gets it in full all the same.
MOST_STACKED_BYTES = 32 * 2**20


@dataclass(frozen=True)
class PhaseData(ABC):
    """What the model expects of its data in one phase, and how its framework prepares that."""

    package: Package
    phase: Phase
    labels: Labels
    channels: int  # of a file that is loaded unchanged
    batch_scale: tuple[int, ...]  # the model resizes each padded training batch to fit this
    lucky: bool = False  # only what every run meets: see `worst_batches`
    typical: bool = False  # with `lucky`: as training draws its samples, for the time of a step
    plain_loaders: bool = False  # stock ones take the place of the user's own

    pipeline_normalizes: ClassVar[bool]  # rather than the model
    transform_registry: ClassVar[str]

    @property
    def task(self) -> Task:
        return self.package.task

    @property
    def enlarges_results(self) -> bool:
        return self.phase == 'val' and self.task.enlarges_results

    def scope(self) -> ContextManager[object]:
        """While this is open, the names in a pipeline mean the package's own transforms."""
        return nullcontext()

    def batched(self, pipeline: list[Tree], batch_size: int) -> list[Tree]:
        """The pipeline as the train script would change it for batches of this size."""
        return pipeline

    def dataset_class(self, config: Any) -> type | None:
        return self._registered('DATASETS', config)

    def transform_class(self, config: Any) -> type | None:
        return self._registered(self.transform_registry, config)

    def _registered(self, registry: str, config: Any) -> type | None:
        declared = config.get('type') if isinstance(config, dict) else None
        if isinstance(declared, str):
            with suppress(Exception):  # building it says what is wrong
                declared = self._look_up(registry, declared, config.get('_scope_'))
        return declared if isinstance(declared, type) else None

    @abstractmethod
    def _look_up(self, registry: str, name: str, scope: str | None) -> Any: ...

    @abstractmethod
    def build_transform(self, config: Tree) -> Callable[[Any], Any]: ...

    @abstractmethod
    def record(self, example: Example) -> Tree: ...

    @abstractmethod
    def collate(self, samples: Sequence[Tree], loader: Tree) -> Any: ...


class _Mmcv1Data(PhaseData):
    pipeline_normalizes = True
    transform_registry = 'PIPELINES'

    def _look_up(self, registry: str, name: str, scope: str | None) -> Any:
        return getattr(import_module(f'{self.package.name}.datasets.builder'), registry).get(name)

    def batched(self, pipeline: list[Tree], batch_size: int) -> list[Tree]:
        if self.phase == 'train' or batch_size == 1:
            return pipeline
        datasets = import_module(f'{self.package.name}.datasets')
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            return getattr(datasets, 'replace_ImageToTensor', list)(pipeline)

    def build_transform(self, config: Tree) -> Callable[[Any], Any]:
        return import_module(f'{self.package.name}.datasets.builder').PIPELINES.build(config)

    def record(self, example: Example) -> Tree:
        return self.task.mmcv1_record(example)

    def collate(self, samples: Sequence[Tree], loader: Tree) -> Any:
        from mmcv.parallel import collate

        return _stack(samples, lambda some: collate(some, samples_per_gpu=len(some)))


class _EngineData(PhaseData):
    pipeline_normalizes = False
    transform_registry = 'TRANSFORMS'

    def _look_up(self, registry: str, name: str, scope: str | None) -> Any:
        root = getattr(import_module('mmengine.registry'), registry)
        with root.switch_scope_and_registry(scope) as scoped:
            return scoped.get(name)

    def scope(self) -> ContextManager[object]:
        from mmengine.registry import DefaultScope

        if DefaultScope.get_current_instance() is not None:
            return nullcontext()
        return DefaultScope.overwrite_default_scope(self.package.name)

    def build_transform(self, config: Tree) -> Callable[[Any], Any]:
        from mmengine.registry import TRANSFORMS

        renamed = self.task.renamed_transforms.get(type_name(config))
        return TRANSFORMS.build({**config, 'type': renamed} if renamed else config)

    def record(self, example: Example) -> Tree:
        return self.task.engine_record(example, partial(self._class_names, example.dataset))

    def _class_names(self, dataset: Tree) -> Sequence[str]:
        names = lookup(dataset, 'metainfo', 'classes')
        if isinstance(names, (list, tuple)):
            return names
        declared = dataset.get('type')
        if isinstance(declared, str):
            with suppress(ImportError):
                declared = import_module(f'{self.package.name}.registry').DATASETS.get(declared)
        return lookup(getattr(declared, 'METAINFO', None), 'classes') or ()

    def collate(self, samples: Sequence[Tree], loader: Tree) -> Any:
        from mmengine.dataset import default_collate
        from mmengine.registry import FUNCTIONS

        usual = 'default_collate' if self.package.stacks_batches else 'pseudo_collate'
        config: Any = loader.get('collate_fn') or {'type': usual}
        if callable(config):
            return config(samples)
        if type_name(config) == 'default_collate':
            return _stack(samples, default_collate)
        options = {key: value for key, value in config.items() if key not in ('type', '_scope_')}
        function = config['type'] if callable(config['type']) else FUNCTIONS.get(config['type'])
        return function(samples, **options)


def phase_data(model: Tree, package: Package, phase: Phase, objects: int) -> PhaseData:
    mean = lookup(model, 'data_preprocessor', 'mean')
    declared = [lookup(model, 'backbone', key) for key in ('in_channels', 'in_chans')]
    declared.append(len(mean) if isinstance(mean, (list, tuple)) and len(mean) > 1 else None)
    if (declared[-1] or 0) > 3:  # a pair of images is often split again before the backbone
        declared.reverse()
    channels = next((count for count in declared if isinstance(count, int)), 3)
    resizes = [node['scale'] for _, node in walk(model) if type_name(node) == 'BatchResize']
    batch_scale = tuple(resizes[-1]) if resizes and phase == 'train' else ()
    kind = _Mmcv1Data if package.generation == 'mmcv1' else _EngineData
    return kind(package, phase, package.task.labels(model, objects), channels, batch_scale)


def _stack(samples: Sequence[Any], real: Callable[[Sequence[Any]], Any]) -> Any:
    """Collate with the loader's `real` function, without a copy of the pixels for each sample."""
    first = samples[0]
    if isinstance(first, dict):
        return {key: _stack([sample[key] for sample in samples], real) for key in first}
    if isinstance(first, list):
        return [_stack(views, real) for views in zip(*samples)]
    stacks = isinstance(first, torch.Tensor) or (is_container(first) and first.stack)
    size = byte_size(unwrap(first))
    has_pixels = stacks and (size >= SHARED_FROM_BYTES or unwrap(first).dim() > 2)
    if not has_pixels or size * len(samples) <= MOST_STACKED_BYTES:
        return real(samples)
    distinct = list({tuple(unwrap(sample).shape): sample for sample in samples}.values())
    few = real(distinct)
    stacked = few.data[0] if is_container(few) else few
    if len(distinct) < len(samples):
        stacked = stacked[:1].expand(len(samples), *stacked.shape[1:])
    return type(few)([stacked], few.stack, few.padding_value) if is_container(few) else stacked
