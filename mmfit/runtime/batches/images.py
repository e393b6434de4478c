"""Synthetic image files and pixels, made as cheaply as the pipeline that reads them allows."""

from __future__ import annotations

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Iterator

import cv2
import numpy as np
import torch

from mmfit.core.tree import Tree
from mmfit.runtime.patching import patched
from mmfit.tasks.base import Size
from mmfit.tasks.samples import images

STUB = b'mmfit'
WRITABLE_SUFFIXES = ('.png', '.jpg', '.jpeg', '.bmp', '.tif', '.tiff', '.npy')
MOST_CHANNELS = 4  # in a file that OpenCV writes
MOST_PAINTED_VIEWS = 2  # test-time augmentation makes a dozen, and memory does not depend on them
HUGE_FROM = 2**25  # values in one image


class _Untouched(np.ndarray):
    """Zeros take no memory until they are written, which a real conversion or copy would do."""

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        return np.zeros(self.shape, dtype).view(_Untouched)

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        return self.astype(self.dtype)


def texture(shape: tuple[int, ...]) -> np.ndarray:
    """Noise from 0 to 255, tiled because drawing every pixel takes too long."""
    tile = np.random.RandomState(0).randint(0, 256, [min(n, 61) for n in shape], np.uint8)
    return np.pad(tile, [(0, n - t) for n, t in zip(shape, tile.shape)], 'wrap')


def paint(sample: Tree, normalized: bool) -> None:
    """Give a packed sample varied pixels."""
    for image in filter(torch.is_tensor, islice(images(sample), MOST_PAINTED_VIEWS)):
        image.copy_(torch.from_numpy(texture(tuple(image.shape))))
        if normalized and image.is_floating_point():
            image.sub_(128).div_(64)


@dataclass(frozen=True)
class Files:
    """Synthetic files. Stock loaders get a stub that decodes to a blank array at no cost."""

    folder: Path
    channels: int
    textured: bool  # not blank, for transforms that may look at the pixels

    def write(self, kind: str, size: Size, suffix: str | None, real: bool) -> str:
        """`real` writes a file that any library can read, for a custom loader."""
        width, height = size
        suffix = Path(f'name{suffix}').suffix.lower()
        suffix = suffix if suffix in WRITABLE_SUFFIXES else '.png'
        path = self.folder / f'{kind}-{width}x{height}-{int(real)}{suffix}'
        if path.exists():
            return str(path)
        if not real:
            path.write_bytes(b' '.join([STUB, f'{kind} {width} {height}'.encode()]))
            return str(path)
        shape = (height, width, self.channels) if kind == 'image' else (height, width)
        pixels = texture(shape) if kind == 'image' else np.ones(shape, np.uint8)
        if suffix == '.npy':
            np.save(path, pixels)
        else:
            cv2.imwrite(str(path), pixels if self.channels <= MOST_CHANNELS else pixels[..., :3])
        return str(path)

    def decode(self, stub: bytes, flag: Any) -> np.ndarray:
        _, kind, width, height = stub.decode().split()
        channels = 1 if kind != 'image' or 'gray' in str(flag) else 3
        if kind == 'image' and flag == 'unchanged':
            channels = self.channels
        shape = (int(height), int(width), channels)
        kept = shape if channels > 1 else shape[:2]
        if self.textured and kind == 'image':
            return texture(kept)
        blank = np.zeros(kept, np.uint8)
        return blank.view(_Untouched) if kind == 'image' and blank.size > HUGE_FROM else blank


@contextmanager
def synthetic_files(channels: int, textured: bool) -> Iterator[Files]:
    import mmcv

    real_decode = mmcv.imfrombytes
    with tempfile.TemporaryDirectory(prefix='mmfit-') as folder:
        files = Files(Path(folder), channels, textured)

        def decode(content: bytes, flag: Any = 'color', *args: Any, **kwargs: Any) -> Any:
            if content[: len(STUB)] == STUB:
                return files.decode(content, flag)
            return real_decode(content, flag, *args, **kwargs)

        with patched(mmcv, {'imfrombytes': decode}):
            yield files


@contextmanager
def blank_resampling() -> Iterator[None]:
    """OpenCV returns untouched zeros of the right shape, for steps that never look at pixels."""
    import mmcv

    def blank(image: np.ndarray, width: int, height: int) -> np.ndarray:
        channels = image.shape[2:] if image.shape[2:] != (1,) else ()  # as OpenCV drops it
        return np.zeros((max(height, 1), max(width, 1), *channels), image.dtype)

    def resize(src: Any, dsize: Any, *args: Any, **kwargs: Any) -> Any:
        return blank(src, *dsize) if dsize else real_resize(src, dsize, *args, **kwargs)

    def warp(src: Any, matrix: Any, dsize: Any, *args: Any, **kwargs: Any) -> Any:
        return blank(src, *dsize)

    def pad(src: Any, top: int, bottom: int, left: int, right: int, *_: Any, **__: Any) -> Any:
        return blank(src, src.shape[1] + left + right, src.shape[0] + top + bottom)

    def normalize(img: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
        return np.zeros(img.shape, np.float32)

    real_resize = cv2.resize
    stand_ins: Tree = dict(resize=resize, warpAffine=warp, warpPerspective=warp, copyMakeBorder=pad)
    with patched(cv2, stand_ins), patched(mmcv, {'imnormalize': normalize}):
        yield
