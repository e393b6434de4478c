"""Instance masks that fill given boxes, and whose pixels are shared by all copies of a sample."""

from __future__ import annotations

import copy
import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from numpy import ndarray

MOST_MASK_BYTES = 192 * 2**20  # beyond this the masks share one bitmap, to spare host memory


def box_masks(carried: Any, boxes: ndarray) -> Any:
    """Polygons or bitmaps, as `carried` are, that fill the boxes."""
    import numpy as np

    masks, shape = copy.copy(carried), (len(boxes), carried.height, carried.width)
    if not isinstance(carried.masks, np.ndarray):
        masks.masks = box_polygons(boxes)
    elif math.prod(shape) > MOST_MASK_BYTES:
        masks.masks = full_masks(*shape)
    else:
        masks.masks = np.zeros(shape, np.uint8)
        for mask, (left, top, right, bottom) in zip(masks.masks, boxes.astype(int)):
            mask[top : bottom + 1, left : right + 1] = 1
    return _shared(masks)


def full_masks(count: int, height: int, width: int, dtype: str = 'uint8') -> ndarray:
    import numpy as np

    one = np.ones((height, width), dtype)
    return np.lib.stride_tricks.as_strided(one, (count, height, width), (0, *one.strides))


def box_polygons(boxes: ndarray) -> list[list[ndarray]]:
    return [[box[[0, 1, 2, 1, 2, 3, 0, 3]].astype(float)] for box in boxes]


def _shared(masks: Any) -> Any:
    if not isinstance(masks, _Shared):
        polygons = isinstance(masks.masks, list)
        masks.__class__ = _subclass(masks.__class__, _Polygons if polygons else _Bitmaps)
    masks.derived = {}
    return masks


@lru_cache(maxsize=None)
def _subclass(real: Any, sharing: Any) -> type:
    return type(real.__name__, (sharing, real), {'__module__': real.__module__, 'real': real})


class _Shared:
    """What a model derives from one copy, it finds ready in the next."""

    real: Any  # the package's own class
    masks: Any
    height: int
    width: int
    derived: dict[Any, Any]

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.copy(self)

    def pad(self, out_shape: tuple[int, int], pad_val: int = 0) -> Any:
        key = ('pad', *out_shape, pad_val)
        return copy.copy(self._once(key, lambda: _shared(self._padded(out_shape, pad_val))))

    def _padded(self, out_shape: tuple[int, int], pad_val: int) -> Any:
        return self.real.pad(self, out_shape, pad_val)

    def _once(self, key: Any, derive: Callable[[], Any]) -> Any:
        if key not in self.derived:
            self.derived[key] = derive()
        return self.derived[key]


class _Bitmaps(_Shared):
    def __getitem__(self, index: Any) -> Any:
        import numpy as np

        if not self._is_one_bitmap():
            return self.real.__getitem__(self, index)
        return self._full(np.arange(len(self.masks))[index].size, self.height, self.width)

    def _padded(self, out_shape: tuple[int, int], pad_val: int) -> Any:
        if not self._is_one_bitmap():
            return super()._padded(out_shape, pad_val)
        return self._full(len(self.masks), *out_shape)

    def _is_one_bitmap(self) -> bool:
        return len(self.masks) > 1 and not self.masks.strides[0]

    def _full(self, count: int, height: int, width: int) -> Any:
        masks = _shared(copy.copy(self))
        masks.height, masks.width, masks.masks = height, width, full_masks(count, height, width)
        return masks


class _Polygons(_Shared):
    def to_ndarray(self) -> ndarray:
        shape = (len(self.masks), self.height, self.width)
        if math.prod(shape) > MOST_MASK_BYTES:
            return full_masks(*shape, dtype='bool')
        return self._once('bitmaps', lambda: self.real.to_ndarray(self))
