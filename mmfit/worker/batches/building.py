"""Build a config's transforms for synthetic data."""

from __future__ import annotations

import copy
import importlib
import math
from typing import Any

from mmfit.errors import ModelError
from mmfit.tree import type_name, walk
from mmfit.worker.batches.stock import edges_of
from mmfit.worker.batches.task import Task

# Readers of special formats that end with an ordinary array of the model's channels.
SPECIAL_READERS = (
    'LoadMultiChannelImageFromFiles',
    'LoadMultipleRSImageFromFile',
    'LoadSingleRSImageFromFile',
)
# Albumentations that change the image's size. Without the package they cannot be passed over.
SIZING_WORDS = ('Crop', 'Pad', 'Resize', 'MaxSize', 'RandomScale', 'Rotate90', 'Transpose')


def build_pipeline(configs: Any, task: Task, notes: list[str]) -> list[Any]:
    configs = copy.deepcopy(list(configs))
    for _, node in list(walk(configs)):
        _adapt(node)
    transforms = []
    for config in configs:
        name = type_name(config)
        if name == 'InstaBoost':  # reads the image file itself and only moves objects about
            notes.append('InstaBoost was not run: it changes neither size nor object count.')
            continue
        if name == 'ConcatCDInput':  # the stand-in reader already gave both images' channels
            continue
        try:
            transforms.append(_build(config, task) if isinstance(config, dict) else config)
        except Exception as error:
            if name.startswith('Albu') and not _resizes(config):
                notes.append(
                    f'{name} could not be built here and was not run: none of its transforms '
                    'changes the image size.'
                )
                continue
            raise ModelError(
                f'The {task.phase} pipeline step {name} could not be built: {_reason(error)}',
                'Install the package that it needs, or name the module that registers it in '
                'custom_imports or with --import.',
            ) from error
    return transforms


def _reason(error: Exception) -> str:
    return f'{type(error).__name__}: {str(error).strip().split(". Please check")[0]}'


def _resizes(albu: Any) -> bool:
    names = [type_name(node) for _, node in walk(albu) if not type_name(node).endswith('Params')]
    return any(word in name for name in names for word in SIZING_WORDS)


def _build(config: Any, task: Task) -> Any:
    if task.legacy:
        return importlib.import_module(f'{task.package}.datasets.builder').PIPELINES.build(config)
    from mmengine.registry import TRANSFORMS

    if type_name(config) == 'PackClsInputs' and task.package == 'mmpretrain':
        config['type'] = 'PackInputs'
    return TRANSFORMS.build(config)


def _adapt(node: dict[str, Any]) -> None:
    """Edits that leave every size and count as it is."""
    name = type_name(node)
    # The synthetic files are local, wherever the real ones are.
    for key in ('backend_args', 'file_client_args', 'label_map_file'):
        node.pop(key, None)
    # Retrying a crop for a better mix of classes takes time and gives the same size.
    node.pop('cat_max_ratio', None)
    if name == 'LoadAnnotations':
        node.pop('reduce_zero_label', None)  # must agree with the dataset, and only renumbers
    elif name == 'LoadPanopticAnnotations':
        # Same fields as from polygons and a semantic map, and no need for panopticapi.
        wanted = {'with_mask': True, 'with_seg': True, **node}
        node.update(wanted, type='LoadAnnotations')
    elif name in SPECIAL_READERS:
        to_float32 = node.get('to_float32', 'RS' in name)
        node.clear()
        node.update(type='LoadImageFromFile', color_type='unchanged', to_float32=to_float32)
    elif name in ('Resize', 'RandomChoiceResize', 'RandomCenterCropPad'):
        # The highest draw then picks the largest, also inside wrappers that are run whole.
        for key in ('scales', 'img_scale', 'ratios'):
            if isinstance(node.get(key), list) or (key == 'ratios' and node.get(key)):
                node[key] = sorted(node[key], key=lambda scale: math.prod(edges_of(scale)))
