"""Build a config's transforms for synthetic data, with stand-ins for any that are missing."""

from __future__ import annotations

import copy
import math
import random
from dataclasses import dataclass
from typing import Any, Sequence

from mmfit.core.errors import ModelError
from mmfit.core.tree import Tree, type_name, walk
from mmfit.runtime.batches.frameworks import PhaseData
from mmfit.runtime.batches.stock import edges_of
from mmfit.tasks.samples import image_shape

# Readers of special formats that end with an ordinary array of the model's channels.
SPECIAL_READERS = (
    'LoadMultiChannelImageFromFiles',
    'LoadMultipleRSImageFromFile',
    'LoadSingleRSImageFromFile',
)
# A step whose name has one of these may change the image's size or the number of objects, or
# makes something that the model needs.
RESIZING_WORDS = (
    *('Crop', 'Pad', 'Size', 'size', 'Scale', 'Expand', 'Rotate90', 'Transpose', 'Tile'),
    *('Mosaic', 'Mix', 'Paste', 'Multi', 'Load', 'Pack', 'Format', 'Collect', 'Tensor'),
    *('Sampl', 'Text'),
)
SIZE_KEYS = ('scale', 'scales', 'img_scale', 'size', 'crop_size', 'height', 'width', 'max_size')
TURNS = ('RandomRotate90', 'Transpose')


def build_pipeline(
    configs: Sequence[Any], data: PhaseData, assumptions: list[str], warnings: list[str]
) -> list[Any]:
    configs = copy.deepcopy(list(configs))
    for _, node in list(walk(configs)):
        _adapt(node)
    transforms = []
    for config in configs:
        name = type_name(config)
        if name == 'InstaBoost':  # needs the real annotations of the real file
            assumptions.append('InstaBoost was not run: it only moves objects about.')
        elif name != 'ConcatCDInput':  # the stand-in reader gives both images' channels
            try:
                built = data.build_transform(config) if isinstance(config, dict) else config
                transforms.append(built)
            except Exception as error:
                transforms += _in_place_of(config, error, data, warnings)
    return transforms


def _adapt(node: Tree) -> None:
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
    elif name in ('Resize', 'RResize', 'RandomChoiceResize', 'RandomCenterCropPad'):
        # The highest draw then picks the largest, also inside wrappers that are run whole.
        for key in ('scales', 'img_scale', 'ratios'):
            if isinstance(node.get(key), list) or (key == 'ratios' and node.get(key)):
                node[key] = sorted(node[key], key=lambda scale: math.prod(edges_of(scale)))


def _in_place_of(config: Tree, error: Exception, data: PhaseData, warnings: list[str]) -> list[Any]:
    """Go on without a step that is only absent from this Python, if its effect can be told."""
    name, text = type_name(config), str(error)
    reason = f'{type(error).__name__}: {text.strip().split(". Please check")[0]}'
    albu = name in ('Albu', 'Albumentation', 'Albumentations')
    absent = isinstance(error, ImportError) or 'is not in the' in text or 'not installed' in text
    of_images = any(word in name for word in ('Image', 'Img', 'Tif', 'FromFile'))
    stand_ins: list[Any] | None = None
    if albu:  # its constructors differ from one release to the next, so any failure counts
        stand_ins, outcome = _albu_stand_ins(config), 'its sizes were read from its config'
    elif absent and name.startswith('Load') and 'Annotation' not in name and of_images:
        stand_ins = [data.build_transform({'type': 'LoadImageFromFile', 'color_type': 'unchanged'})]
        outcome = f'it is taken to load an image of {data.channels} channels'
    elif absent and not any(_may_resize(node) for _, node in walk(config)):
        stand_ins, outcome = [], 'it is taken to change neither image size nor object count'
    if stand_ins is None:
        remedy = (
            'Install the package that it needs, or name the module that registers it in '
            'custom_imports or with --import.'
        )
        raise ModelError(
            f'The {data.phase} pipeline step {name} could not be built: {reason}',
            remedy if absent else 'Correct its arguments in the config.',
        ) from error
    warnings.append(f'The pipeline step {name} was not run ({reason.rstrip(".")}): {outcome}.')
    return stand_ins


def _may_resize(node: Tree) -> bool:
    name = type_name(node)
    if name == 'ShiftScaleRotate':  # on the same canvas
        return False
    sizes = [node.get(key) for key in SIZE_KEYS]
    return any(word in name for word in RESIZING_WORDS) or _is_pixel_size(sizes)


def _is_pixel_size(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_is_pixel_size, value))
    return isinstance(value, int) and value >= 32


def _albu_stand_ins(config: Tree) -> list[Reshape] | None:
    """What the Albumentations in `config` do to the size, or None if that cannot be told."""
    steps = []
    for path, node in walk(config.get('transforms')):
        if not _may_resize(node):
            continue
        size: Any = node.get('size') or (node.get('height'), node.get('width'))
        if type_name(node) not in TURNS and not (isinstance(size, (list, tuple)) and all(size)):
            return None
        # Most of them default to p=1, the turns do not; one inside OneOf may be passed over.
        certain = node.get('p', 1) >= 1 and len(path) == 1 and type_name(node) not in TURNS
        steps.append(Reshape(None if type_name(node) in TURNS else tuple(size), certain))
    return steps


@dataclass(frozen=True)
class Reshape:
    """Brings a sample to `shape`, or swaps its height and width when that is None."""

    shape: tuple[int, ...] | None
    certain: bool  # or else it is passed over at random

    def __call__(self, results: Tree) -> Tree:
        import mmcv

        if not self.certain and random.choice((True, False)):
            return results
        height, width = self.shape or image_shape(results)[::-1]
        for key in ('img', 'gt_seg_map', 'gt_semantic_seg'):
            if key in results:
                results[key] = mmcv.imresize(results[key], (width, height), interpolation='nearest')
        if 'gt_masks' in results:
            results['gt_masks'] = results['gt_masks'].resize((height, width))
        results['img_shape'] = (height, width, *results.get('img_shape', ())[2:])
        return results
