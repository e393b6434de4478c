"""Run one transform on one sample, as its dataset would, with its draws steered."""

from __future__ import annotations

import copy
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np

from mmfit.runtime.batches.annotations import count_objects, cover_image
from mmfit.runtime.batches.dice import Dice, Script
from mmfit.runtime.batches.samples import SHARED_FROM_BYTES, byte_size, image_shape
from mmfit.runtime.batches.stock import stock_name

FULL_CACHE = 5  # CachedMosaic passes samples through until it holds more than four


@dataclass(frozen=True)
class Move:
    """One transform that a sample has passed, and how to repeat it."""

    transform: Any
    script: Script
    area: int = 0  # of the result, where it must be reached again


@dataclass(frozen=True)
class State:
    """A sample part of the way through a pipeline."""

    results: Any
    source: tuple[int, int]  # width and height of the file
    objects: int  # in the real sample; `results` may carry fewer that stand for them
    shape: tuple[int, int] = (0, 0)  # height, width
    trail: tuple[Move, ...] = ()
    partner: State | None = None  # what the wrapped dataset gives to Mosaic and its kin

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]


class Partners:
    """The dataset that a mixing transform picks from: every item is the same worst sample."""

    def __init__(self, state: State) -> None:
        self.state = state

    def __len__(self) -> int:
        return FULL_CACHE

    def __getitem__(self, index: int) -> Any:
        return _fresh(self.state.results)

    def __deepcopy__(self, memo: Any) -> Partners:
        return self

    def get_data_info(self, index: int) -> Any:
        return copy.deepcopy(self.state.results)

    def get_ann_info(self, index: int) -> Any:
        return self.state.results.get('ann_info')


def advance(state: State, transform: Any, script: Script, dice: Dice, blank: bool) -> State | None:
    """The state after `transform`, or None where it rejects the sample."""
    results = _fresh(state.results)
    partner = state.partner or state
    if isinstance(getattr(transform, 'results_cache', None), list):
        transform.results_cache[:] = [_fresh(state.results)] * FULL_CACHE
    elif hasattr(transform, 'get_indexes') and not hasattr(transform, 'pre_transform'):
        dice.load(Script(rest=0.0))
        picked = transform.get_indexes(Partners(partner))
        results['mix_results'] = [_fresh(partner.results) for _ in np.atleast_1d(picked)]
    dice.load(script)
    with blank_resampling() if blank else nullcontext():
        results = transform(results)
    if results is None:
        return None
    if isinstance(results, dict):
        results.pop('mix_results', None)
    before, after = count_objects(state.results), count_objects(results)
    objects = state.objects
    if stock_name(transform) == 'CopyPaste':
        # Whole-image objects hide each other, which real ones need not do.
        most = transform.max_num_pasted - 1 if transform.selected else partner.objects
        objects += min(partner.objects, most)
    elif before and after is not None:
        objects = round(objects * after / before)
    shape = image_shape(results)
    trail = (*state.trail, Move(transform, script, shape[0] * shape[1]))
    return State(results, state.source, objects, shape, trail, state.partner)


def _fresh(results: Any) -> Any:
    """A copy that a transform may change. Pixels are shared, since only their shape matters."""
    if not isinstance(results, dict):
        return results
    fresh = {key: _own(value) for key, value in results.items()}
    cover_image(fresh)
    return fresh


def _own(value: Any) -> Any:
    if hasattr(value, 'clone'):
        return value.clone() if byte_size(value) < SHARED_FROM_BYTES else value
    return copy.copy(value) if byte_size(value) < SHARED_FROM_BYTES else value


@contextmanager
def blank_resampling() -> Iterator[None]:
    """OpenCV returns untouched zeros of the right shape, for steps that never look at pixels."""
    import cv2
    import mmcv

    def blank(image: np.ndarray, width: int, height: int) -> np.ndarray:
        channels = image.shape[2:] if image.shape[2:] != (1,) else ()  # as OpenCV drops it
        return np.zeros((max(height, 1), max(width, 1), *channels), image.dtype)

    def resize(src: Any, dsize: Any, *args: Any, **kwargs: Any) -> Any:
        return blank(src, *dsize) if dsize else real['resize'](src, dsize, *args, **kwargs)

    def warp(src: Any, matrix: Any, dsize: Any, *args: Any, **kwargs: Any) -> Any:
        return blank(src, *dsize)

    def pad(
        src: Any, top: int, bottom: int, left: int, right: int, *args: Any, **kwargs: Any
    ) -> Any:
        return blank(src, src.shape[1] + left + right, src.shape[0] + top + bottom)

    stand_ins = {
        'resize': resize,
        'warpAffine': warp,
        'warpPerspective': warp,
        'copyMakeBorder': pad,
    }
    real = {name: getattr(cv2, name) for name in stand_ins}
    real_normalize = mmcv.imnormalize
    vars(cv2).update(stand_ins)
    mmcv.imnormalize = lambda img, *args, **kwargs: np.zeros(img.shape, np.float32)
    try:
        yield
    finally:
        vars(cv2).update(real)
        mmcv.imnormalize = real_normalize
