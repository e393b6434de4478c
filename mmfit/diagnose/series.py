"""The `memory:` figures of a log, and what their course shows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from statistics import median

from mmfit.diagnose.signs import shorten
from mmfit.diagnose.stream import decode

_MOST_KEPT = 50_000
# Follows another figure on the line, or is a JSON key. The look-ahead drops a number cut short.
_READING = re.compile(
    rb'memory(?:(?<=\d  memory)|(?<=\d, memory)|(?<=\d memory)|(?<="memory)"): (\d{1,7})(?=[^\d.])'
)
_VALIDATION = re.compile(rb'\((?:val|test)\)([^\n]*)')
_ITERATION = re.compile(rb'\[ *(\d{1,9})/')


@dataclass(frozen=True)
class Course:
    """One thing that the series shows."""

    evidence: tuple[str, ...]
    advice: str


class Series:
    def __init__(self) -> None:
        self.train: list[int] = []  # beyond _MOST_KEPT, every `_stride`th reading
        self.first_line = self.last_line = self.peak_line = ''
        self.peak = 0  # after the first reading
        self._stride = 1
        self._count = 0
        self._val_by_iteration: dict[int, int] = {}

    def read(self, block: bytes) -> None:
        if b'memory' not in block:
            return
        parts = _VALIDATION.split(block)
        self._read_validation(parts[1::2])
        text = b''.join(parts[::2])
        readings = list(map(int, _READING.findall(text)))
        if not readings:
            return
        if not self._count:
            self.first_line = _line_with(text, readings[0], last=False)
        self.last_line = _line_with(text, readings[-1], last=True)
        highest = max(readings[0 if self._count else 1 :], default=0)
        if highest > self.peak:
            self.peak, self.peak_line = highest, _line_with(text, highest, last=False)
        self.train += readings[-self._count % self._stride :: self._stride]
        self._count += len(readings)
        while len(self.train) > _MOST_KEPT:
            self.train, self._stride = self.train[::2], self._stride * 2

    def _read_validation(self, lines: list[bytes]) -> None:
        # One validation is much like the next, so the ends of a long stretch are enough.
        for line in lines if len(lines) < 400 else lines[:200] + lines[-200:]:
            reading, iteration = _READING.search(line + b'\n'), _ITERATION.search(line)
            if reading and iteration and len(self._val_by_iteration) < _MOST_KEPT:
                at = int(iteration[1])
                self._val_by_iteration[at] = max(self._val_by_iteration.get(at, 0), int(reading[1]))

    @property
    def train_mib(self) -> int | None:
        return self.peak or (self.train[0] if self.train else None)

    @property
    def val_mib(self) -> int | None:
        # The first line of a validation still covers the end of training.
        later = sorted(self._val_by_iteration.items())[1:]
        return max((mib for _, mib in later), default=None)

    def courses(self, cudnn_benchmark: bool | None) -> list[Course]:
        """`cudnn_benchmark` is None where the log does not say."""
        if len(self.train) < 3:
            return []
        first, steady = self.train[0], self.train[1:]
        usual = round(median(steady))
        found = []
        if first > 1.15 * max(usual, steady[0]) and cudnn_benchmark is not False:
            advice = (
                f'The first reading, {first} MiB against {usual} later, is cudnn_benchmark trying '
                'algorithms in whatever memory is free. That spike is harmless.'
            )
            found.append(Course((self.first_line,), advice))
        if _grows(steady):
            advice = (
                f'Memory grows steadily, from {steady[0]} to {steady[-1]} MiB. Something keeps '
                'tensors between iterations: look for a hook, queue or metric that stores losses '
                'or outputs without .detach() or .item(). A smaller batch only delays the crash.'
            )
            found.append(Course((self.first_line, self.last_line), advice))
        elif len(steady) >= 4 and self.peak > 1.2 * _baseline(steady):
            advice = (
                f'Rare spikes reach {self.peak} MiB against a usual {_baseline(steady)}. That is '
                'no leak: it is a batch with the largest scale, the worst padding or very many '
                'objects (or, in an mmcv 1.x log, validation). Size the job for that batch, as '
                '`mmfit fit` does.'
            )
            found.append(Course((self.peak_line,), advice))
        return found


def _never_falls(readings: list[int]) -> bool:
    """mmcv 1.x logs the highest figure so far; mmengine starts afresh at each line."""
    return readings == sorted(readings)


def _baseline(readings: list[int]) -> int:
    return readings[0] if _never_falls(readings) else round(median(readings))


def _grows(readings: list[int]) -> bool:
    size = len(readings) // 4
    if size < 1:
        return False
    quarters = [median(readings[size * index : size * (index + 1)]) for index in range(4)]
    rising = all(later > 1.01 * earlier for earlier, later in zip(quarters, quarters[1:]))
    # A highest-so-far figure also climbs as rare batches turn up, but in a few steps.
    often = len(set(readings)) >= min(len(readings) // 2, 50)
    return rising and often and quarters[-1] > 1.1 * quarters[0]


def _line_with(text: bytes, mib: int, last: bool) -> str:
    for wanted in (b'memory: %d' % mib, b'"memory": %d' % mib):
        at = text.rfind(wanted) if last else text.find(wanted)
        if at >= 0:
            start = max(text.rfind(b'\n', 0, at) + 1, at - 400)
            return shorten(decode(text[start : at + 400].partition(b'\n')[0]).strip())
    return ''
