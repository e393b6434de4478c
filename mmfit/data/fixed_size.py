"""Whether a classifier's pipeline gives every file the same size, judged from its config."""

from __future__ import annotations

from typing import Any, Sequence

from mmfit.core.tree import Tree, type_name

_SETS_SIZE = ('RandomResizedCrop', 'EfficientNetRandomCrop', 'EfficientNetCenterCrop')
_CROPS = ('CenterCrop', 'RandomCrop')
_RESIZES = ('Resize', 'ResizeEdge')
_KEEPS_SIZE = frozenset(
    """LoadImageFromFile RandomFlip AutoAugment RandAugment RandomErasing ColorJitter Lighting
    RandomGrayscale GaussianBlur Solarize Cutout Normalize NumpyToPIL PILToNumpy ImageToTensor
    ToTensor Collect PackInputs PackClsInputs PackMultiTaskInputs""".split()  # noqa: SIM905
)


def gives_one_size(steps: Sequence[Any]) -> bool:
    """False for a pipeline with any step that is not listed here."""
    is_fixed, short_edge = False, 0  # `short_edge` is the least that any image has by now
    for step in steps:
        name = type_name(step)
        if name in _KEEPS_SIZE:
            continue
        if name not in (*_SETS_SIZE, *_CROPS, *_RESIZES):
            return False
        edges = _edges(step)
        if name in _CROPS:
            # An image that is smaller than the crop comes through at its own size.
            is_filled = step.get('efficientnet_style') or step.get('pad_if_needed')
            is_fixed = is_fixed or bool(is_filled) or 0 < max(edges) <= short_edge
        elif name in _SETS_SIZE or _stretches(step, edges):
            is_fixed = True
        short_edge = max(edges) if _sets_short_edge(step, edges) else 0
    return is_fixed


def _edges(step: Tree) -> tuple[int, ...]:
    """(0,) where the step gives no size in pixels."""
    size = next((step[key] for key in ('crop_size', 'scale', 'size') if step.get(key)), 0)
    edges = tuple(size) if isinstance(size, (list, tuple)) else (size,)
    return edges if all(isinstance(edge, int) for edge in edges) else (0,)


def _stretches(step: Tree, edges: tuple[int, ...]) -> bool:
    keeps_ratio = step.get('keep_ratio') or step.get('scale_factor')
    return type_name(step) == 'Resize' and min(edges) > 0 and not keeps_ratio


def _sets_short_edge(step: Tree, edges: tuple[int, ...]) -> bool:
    if type_name(step) == 'ResizeEdge':
        return step.get('edge', 'short') == 'short'
    is_adaptive = type_name(step) == 'Resize' and edges[-1] == -1
    return is_adaptive and step.get('adaptive_side', 'short') == 'short'
