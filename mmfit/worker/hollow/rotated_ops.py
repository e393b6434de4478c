"""mmcv's kernels for rotated boxes, polygons and point sets.

Most only write into a tensor that their wrapper allocates. But assigners pick positives by what is
written, and left at zero every prior would tie for the best. So each shape stands for the upright
box around it, whose overlaps are cheap to work out.
"""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from torch import Tensor

from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.real_ops import LARGEST_REAL_TENSOR
from mmfit.worker.hollow.rules import Rules
from mmfit.worker.hollow.values import Value

KERNELS = Rules()
_SORTED_VERTICES = 9  # two quadrilaterals meet in at most eight points, and the first is repeated


@KERNELS.register('nms_rotated', 'nms_quadri')
def _nms(boxes: Tensor, scores: Tensor, order: Tensor, *_: Any, **__: Any) -> Tensor:
    """Nothing is suppressed, which is the worst case for all that follows."""
    if boxes.is_meta:
        bit_per_pair = len(boxes) * math.ceil(len(boxes) / 64) * 8
        HollowMode.current.ledger.scratch([bit_per_pair], 'nms_rotated')
    return order.clone()


@KERNELS.register('box_iou_rotated', 'box_iou_quadri', 'convex_iou')
def _overlaps(
    first: Tensor, second: Tensor, output: Tensor, mode_flag: int = 0, aligned: bool = False
) -> None:
    def overlaps(first: Tensor, second: Tensor) -> Tensor:
        one, other = _bounds(first), _bounds(second)
        one = one if aligned else one[:, None]
        start = torch.maximum(one[..., :2], other[..., :2])
        shared = (torch.minimum(one[..., 2:], other[..., 2:]) - start).clamp(min=0).prod(-1)
        whole = _area(one) if mode_flag else _area(one) + _area(other) - shared
        return shared / whole.clamp(min=1e-6)

    _write(output, overlaps, first, second)


@KERNELS.register('points_in_polygons_forward')
def _points_in_polygons(points: Tensor, polygons: Tensor, output: Tensor) -> None:
    def inside(points: Tensor, polygons: Tensor) -> Tensor:
        bounds, points = _bounds(polygons), points[:, None]
        return ((bounds[:, :2] <= points) & (points <= bounds[:, 2:])).all(-1).float()

    _write(output, inside, points, polygons)


@KERNELS.register('min_area_polygons')
def _min_area_polygons(point_sets: Tensor, output: Tensor) -> None:
    _write(output, lambda points: _bounds(points)[:, [0, 1, 2, 1, 2, 3, 0, 3]], point_sets)


@KERNELS.register('convex_giou')
def _convex_giou(point_sets: Tensor, polygons: Tensor, output: Tensor) -> None:
    _write(output, None)


@KERNELS.register('chamfer_distance_forward')
def _chamfer_distance(first: Tensor, second: Tensor, forth: Tensor, back: Tensor, *_: Any) -> None:
    _write(forth, None)
    _write(back, None)


@KERNELS.register('chamfer_distance_backward')
def _chamfer_distance_backward(*_: Any) -> None:
    """It writes into its wrapper's gradients."""


@KERNELS.register('diff_iou_rotated_sort_vertices_forward')
def _sort_vertices(vertices: Tensor, *_: Any) -> Tensor:
    if vertices.dtype != torch.float32:
        HollowMode.current.note_hazard(f'diff_iou_rotated has no {vertices.dtype} kernel')
    return vertices.new_zeros((*vertices.shape[:2], _SORTED_VERTICES), dtype=torch.int32)


def _write(output: Tensor, compute: Callable[..., Tensor] | None, *inputs: Tensor) -> None:
    """Fill a kernel's output, with noise where there is no formula or it would take long."""
    if not output.is_meta:  # in a pipeline, or an assigner that was sent to the CPU
        if compute and output.numel() <= LARGEST_REAL_TENSOR:
            output.copy_(compute(*inputs).view_as(output))
        return
    mode = HollowMode.current
    value: Value = mode.noise()
    if compute and output.numel() <= mode.effort_limit:
        with torch.no_grad(), torch.utils._python_dispatch._disable_current_modes():
            value = Value(compute(*map(mode.read, inputs)).reshape(output.shape).contiguous())
    mode.ledger.record(output, 'zeros', value).value = value


def _bounds(shapes: Tensor) -> Tensor:
    """x1, y1, x2, y2 around each rotated box, or around each row of points."""
    if shapes.shape[1] == 5:
        cos, sin = shapes[:, 4:].cos().abs(), shapes[:, 4:].sin().abs()
        half = (shapes[:, 2:4] * cos + shapes[:, 2:4].flip(1) * sin) / 2
        return torch.cat([shapes[:, :2] - half, shapes[:, :2] + half], 1)
    points = shapes.unflatten(1, (-1, 2))
    return torch.cat([points.amin(1), points.amax(1)], 1)


def _area(bounds: Tensor) -> Tensor:
    return (bounds[..., 2:] - bounds[..., :2]).prod(-1)
