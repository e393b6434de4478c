"""Stand-ins for steps that cannot be built here, where their config says what they do to sizes."""

from __future__ import annotations

import random
from typing import Any

from mmfit.core.tree import type_name, walk
from mmfit.runtime.batches.samples import image_shape

# A step whose name has one of these may change the image's size or the number of objects, or
# makes something that the model needs.
TELLING_WORDS = (
    *('Crop', 'Pad', 'Size', 'size', 'Scale', 'Expand', 'Rotate90', 'Transpose', 'Tile'),
    *('Mosaic', 'Mix', 'Paste', 'Multi', 'Load', 'Pack', 'Format', 'Collect', 'Tensor'),
    *('Sampl', 'Text'),
)
SIZE_KEYS = ('scale', 'scales', 'img_scale', 'size', 'crop_size', 'height', 'width', 'max_size')
TURNS = ('RandomRotate90', 'Transpose')


def may_change_sizes(config: Any) -> bool:
    return any(map(_is_telling, (node for _, node in walk(config))))


def _is_telling(node: dict[str, Any]) -> bool:
    name = type_name(node)
    if name == 'ShiftScaleRotate':  # on the same canvas
        return False
    return any(word in name for word in TELLING_WORDS) or any(
        map(_pixels, map(node.get, SIZE_KEYS))
    )


def _pixels(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_pixels, value))
    return isinstance(value, int) and value >= 32


def albu_stand_ins(config: Any) -> list[Reshape] | None:
    """What the Albumentations in `config` do to the size, or None if that cannot be told."""
    steps = []
    for path, node in walk(config.get('transforms')):
        if not _is_telling(node):
            continue
        size: Any = node.get('size') or (node.get('height'), node.get('width'))
        if type_name(node) not in TURNS and not (isinstance(size, (list, tuple)) and all(size)):
            return None
        # Most of them default to p=1, the turns do not; one inside OneOf may be passed over.
        certain = node.get('p', 1) >= 1 and len(path) == 1 and type_name(node) not in TURNS
        steps.append(Reshape(None if type_name(node) in TURNS else tuple(size), certain))
    return steps


class Reshape:
    """Brings a sample to `shape`, or swaps its height and width when that is None."""

    def __init__(self, shape: tuple[int, ...] | None, certain: bool) -> None:
        self.shape = shape
        self.certain = certain

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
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
