"""Synthetic boxes in each form that detectors take: upright, rotated, or as four corners."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy import ndarray

UPRIGHT, ROTATED, CORNERS = 4, 5, 8  # the numbers in one box
FORMS = {'hbox': UPRIGHT, 'rbox': ROTATED, 'qbox': CORNERS}  # by a pipeline's `box_type`
# A box's side as a share of the image's, evenly spread on a log scale. That gives about COCO's
# mix of small, medium and large objects.
SMALLEST_SIDE, LARGEST_SIDE = 0.02, 0.6


def spread_points(count: int, dimensions: int) -> ndarray:
    """Multiples of irrational numbers cover the unit cube evenly at any count."""
    import numpy as np

    return (0.7 + np.arange(count)[:, None] * np.sqrt([2.0, 3.0, 5.0, 7.0][:dimensions])) % 1


def spread_boxes(count: int, width: int, height: int) -> ndarray:
    """Boxes of varied size and shape all over the image, as rows of x1, y1, x2, y2."""
    import numpy as np

    scale, stretch, x, y = spread_points(count, 4).T
    side = SMALLEST_SIDE * (LARGEST_SIDE / SMALLEST_SIDE) ** scale * math.sqrt(width * height)
    stretch = 2 ** (stretch - 0.5)
    box_width = np.minimum(np.maximum(side * stretch, 4), width - 1)
    box_height = np.minimum(np.maximum(side / stretch, 4), height - 1)
    left, top = x * (width - 1 - box_width), y * (height - 1 - box_height)
    return np.stack([left, top, left + box_width, top + box_height], 1).astype(np.float32)


def in_form(upright: ndarray, form: int) -> ndarray:
    """The same regions. A rotated box gets the angle 0, which every convention reads alike."""
    import numpy as np

    if form == ROTATED:
        start, end = upright[:, :2], upright[:, 2:]
        return np.concatenate([(start + end) / 2, end - start, np.zeros_like(end[:, :1])], 1)
    return (
        np.ascontiguousarray(upright[:, [0, 1, 2, 1, 2, 3, 0, 3]]) if form == CORNERS else upright
    )


def whole_image(width: int, height: int, form: int) -> ndarray:
    import numpy as np

    return in_form(np.array([[0, 0, width, height]], np.float32), form)[0]
