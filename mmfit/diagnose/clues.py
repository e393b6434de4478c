"""What a log gives away about its datasets."""

from __future__ import annotations

import re

_WINDOW_BYTES = 2**16  # at each end of a block: these facts repeat, or come at the start or end
_PATTERNS = {
    'train_batches': rb'Epoch(?:\(train\))? +\[\d+\] ?\[ *\d+/(\d{1,8})\]',
    'val_batches': rb'\((?:val|test)\) +(?:\[\d+\])?\[ *\d+/(\d{1,8})\] +eta',
    'val_images': rb'\] \d+/(\d{1,8}), [\d.]+ task/s',
    'train_images': rb'Train dataset with number of images (\d{1,8})',
    # From the report of mmfit's hook.
    'objects': rb'objects per image: ((?:\d{1,5}, ){0,20}\d{1,5})\b',
    'size': rb'largest file: (\d{1,5}x\d{1,5})\b',
    # One image's instance masks, as numpy fails to allocate them.
    'masks': rb'array with shape \((\d{1,5}, \d{3,5}, \d{3,5})\) and data type (?:uint8|bool)',
}
_COMPILED = {name: re.compile(pattern) for name, pattern in _PATTERNS.items()}


class Clues:
    def __init__(self) -> None:
        self._found: dict[str, list[int]] = {}

    def read(self, block: bytes) -> None:
        if len(block) > 2 * _WINDOW_BYTES:
            block = block[:_WINDOW_BYTES] + b'\n' + block[-_WINDOW_BYTES:]
        for name, pattern in _COMPILED.items():
            match = pattern.search(block)
            if match:
                self._found[name] = list(map(int, re.findall(rb'\d+', match[1])))

    def images(self, phase: str, total_batch: int) -> int | None:
        if f'{phase}_images' in self._found:
            return self._found[f'{phase}_images'][0] or None
        return self._found.get(f'{phase}_batches', [0])[0] * total_batch or None

    @property
    def objects(self) -> int:
        """In one image. The dataset's most is no less."""
        return max([0, *self._found.get('objects', ()), *self._found.get('masks', ())[:1]])

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of one image, or zeros."""
        width, height = self._found.get('size') or self._found.get('masks', [0] * 3)[:0:-1]
        return width, height
