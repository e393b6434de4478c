"""Synthetic content: boxes, masks, semantic maps and pixels. Always the same for the same size."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

# A box's side as a share of the image's, evenly spread on a log scale. That gives about COCO's
# mix of small, medium and large objects.
SMALLEST_SIDE, LARGEST_SIDE = 0.02, 0.6
MOST_MASK_BYTES = 192 * 2**20


def spread_boxes(count: int, width: int, height: int) -> np.ndarray:
    """Boxes of varied size and shape all over the image, as rows of x1, y1, x2, y2."""
    # Multiples of irrational numbers cover the unit cube evenly at any count.
    steps = np.sqrt([2.0, 3.0, 5.0, 7.0])
    scale, stretch, x, y = ((0.7 + np.arange(count)[:, None] * steps) % 1).T
    side = SMALLEST_SIDE * (LARGEST_SIDE / SMALLEST_SIDE) ** scale * math.sqrt(width * height)
    stretch = 2 ** (stretch - 0.5)
    box_width = np.minimum(np.maximum(side * stretch, 4), width - 1)
    box_height = np.minimum(np.maximum(side / stretch, 4), height - 1)
    left, top = x * (width - 1 - box_width), y * (height - 1 - box_height)
    return np.stack([left, top, left + box_width, top + box_height], 1).astype(np.float32)


def box_masks(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    """One bitmap for each box. Very many of them share one full bitmap, to spare host memory."""
    if len(boxes) * height * width > MOST_MASK_BYTES:
        return full_masks(len(boxes), height, width)
    masks = np.zeros((len(boxes), height, width), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.astype(int)):
        mask[top : bottom + 1, left : right + 1] = 1
    return masks


def full_masks(count: int, height: int, width: int) -> np.ndarray:
    one = np.ones((height, width), np.uint8)
    return np.lib.stride_tricks.as_strided(one, (count, height, width), (0, *one.strides))


def box_polygons(boxes: np.ndarray) -> list[list[np.ndarray]]:
    return [[box[[0, 1, 2, 1, 2, 3, 0, 3]].astype(np.float64)] for box in boxes]


def class_map(present: Sequence[int], height: int, width: int) -> np.ndarray:
    """A grid of patches that holds each of these labels and no ignored pixel."""
    labels = np.array(present, np.uint8 if max(present) < 256 else np.int32)
    side = math.ceil(math.sqrt(len(labels)))
    grid = np.resize(labels, (side, side))
    return grid[:, np.arange(width) * side // width][np.arange(height) * side // height]


def texture(shape: tuple[int, ...]) -> np.ndarray:
    """Noise from 0 to 255, tiled because drawing every pixel takes too long."""
    tile = np.random.RandomState(0).randint(0, 256, [min(n, 61) for n in shape], np.uint8)
    return np.pad(tile, [(0, n - t) for n, t in zip(shape, tile.shape)], 'wrap')
