"""Build a config's transforms for synthetic data."""

from __future__ import annotations

import copy
import importlib
import math
from dataclasses import dataclass, field
from typing import Any

from mmfit.core.errors import ModelError
from mmfit.core.tree import type_name, walk
from mmfit.runtime.batches.missing import albu_stand_ins, may_change_sizes
from mmfit.runtime.batches.stock import edges_of
from mmfit.runtime.batches.task import Task

# Readers of special formats that end with an ordinary array of the model's channels.
SPECIAL_READERS = (
    'LoadMultiChannelImageFromFiles',
    'LoadMultipleRSImageFromFile',
    'LoadSingleRSImageFromFile',
)


@dataclass
class Notes:
    assumptions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def build_pipeline(configs: Any, task: Task, notes: Notes) -> list[Any]:
    configs = copy.deepcopy(list(configs))
    for _, node in list(walk(configs)):
        _adapt(node)
    transforms = []
    for config in configs:
        name = type_name(config)
        if name == 'InstaBoost':  # needs the real annotations of the real file
            notes.assumptions.append('InstaBoost was not run: it only moves objects about.')
        elif name != 'ConcatCDInput':  # the stand-in reader gives both images' channels
            try:
                transforms.append(_build(config, task) if isinstance(config, dict) else config)
            except Exception as error:
                transforms += _in_place_of(config, error, task, notes)
    return transforms


def _in_place_of(config: Any, error: Exception, task: Task, notes: Notes) -> list[Any]:
    """Go on without a step that is only absent from this Python, if its effect can be told."""
    name, text = type_name(config), str(error)
    reason = f'{type(error).__name__}: {text.strip().split(". Please check")[0]}'
    albu = name in ('Albu', 'Albumentations')
    absent = isinstance(error, ImportError) or 'is not in the' in text or 'not installed' in text
    stand_ins: list[Any] | None = None
    if albu:  # its constructors differ from one release to the next, so any failure counts
        stand_ins, outcome = albu_stand_ins(config), 'its sizes were read from its config'
    elif absent and name.startswith('Load') and 'Annotation' not in name and _reads_images(name):
        stand_ins = [_build({'type': 'LoadImageFromFile', 'color_type': 'unchanged'}, task)]
        outcome = f'it is taken to load an image of {task.channels} channels'
    elif absent and not may_change_sizes(config):
        stand_ins, outcome = [], 'it is taken to change neither image size nor object count'
    if stand_ins is None:
        remedy = (
            'Install the package that it needs, or name the module that registers it in '
            'custom_imports or with --import.'
        )
        raise ModelError(
            f'The {task.phase} pipeline step {name} could not be built: {reason}',
            remedy if absent else 'Correct its arguments in the config.',
        ) from error
    notes.warnings.append(
        f'The pipeline step {name} was not run ({reason.rstrip(".")}): {outcome}.'
    )
    return stand_ins


def _reads_images(name: str) -> bool:
    return any(word in name for word in ('Image', 'Img', 'Tif', 'FromFile'))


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
