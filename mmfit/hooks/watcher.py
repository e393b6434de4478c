"""Follow memory while training runs, without ever resetting the counter that the logger reads."""

from __future__ import annotations

import statistics
from collections import deque
from dataclasses import dataclass
from typing import Any, Callable, Mapping, NamedTuple, Sequence

from mmfit.core.job import PHASE_NAMES, Phase
from mmfit.core.units import format_mib
from mmfit.hooks.faults import describe_batch
from mmfit.hooks.memory import CudaMemory, resident

ROUND = 50  # iterations between two exchanges among the ranks
NEARLY_FULL = 0.9
_RISING_WINDOWS = 6
_SCALES = 6
_SPIKE_AFTER = 20  # iterations that show what is usual
_SPIKE_RATIO = 1.2
_IMBALANCE_RATIO = 1.25
_IMBALANCE_ROUNDS = 3
_NOTICEABLE_MIB = 256


@dataclass(frozen=True)
class MeasuredPeak:
    mib: float
    exact: bool = True  # False while the counter still shows an earlier, higher peak


@dataclass(frozen=True)
class Report:
    """What one rank tells the others."""

    peaks: Mapping[Phase, MeasuredPeak]
    level: float  # what an ordinary iteration of this round reached
    findings: Mapping[str, str]  # kind -> warning


class Watcher:
    """One rank's readings."""

    def __init__(
        self,
        memory: CudaMemory | None,
        name: str,
        command: Callable[[Phase | None], str],
        skip_first: bool = False,
    ) -> None:
        self._memory = memory
        self._name = name
        self._command = command
        # cudnn_benchmark fills whatever is free for a moment, the first time that it sees a shape.
        self._unsteady: set[Phase] = {'train', 'val'} if skip_first else set()
        self._iteration = 0
        self._floor = self._peak_before = self._level = 0.0
        self._peaks: dict[Phase, MeasuredPeak] = {}
        self._findings: dict[str, str] = {}
        self._gpu_floor = LeakDetector(window=10, noticeable_mib=64)
        self._host_floor = LeakDetector(window=2, noticeable_mib=512)
        self._spikes = SpikeDetector()

    def begin(self) -> None:
        if self._memory:
            self._floor, self._peak_before = self._memory.read()

    def end(self, phase: Phase, batch: Any = None) -> None:
        if not self._memory:
            return
        _, peak = self._memory.read()
        # A counter that did not move says only that this step stayed below it.
        exact = peak != self._peak_before and phase not in self._unsteady
        known = self._peaks.get(phase)
        if known is None or (exact, peak) > (known.exact, known.mib):
            self._peaks[phase] = MeasuredPeak(peak, exact)
        if phase == 'train':
            # Validation images differ in shape, so the whole first validation is unsteady.
            self._unsteady -= self._peaks.keys()
            self._iteration += 1
            self._follow_floor()
            if exact:
                self._follow_peak(peak, batch)

    def report(self, whole_round: bool) -> Report:
        if whole_round:
            self._follow_host()
        if self._memory:
            self._compare_with_card(self._memory.capacity())
        level = self._level or self._floor + self._spikes.usual_mib
        self._level = 0.0 if whole_round else self._level
        return Report(dict(self._peaks), level, dict(self._findings))

    def _follow_floor(self) -> None:
        growth = self._gpu_floor.add(self._floor)
        if growth:
            self._findings['leak'] = (
                f'GPU memory leaks{self._name}: what stays allocated between iterations rose by '
                f'{format_mib(growth.mib)} in {growth.readings} iterations. A smaller batch would '
                'only delay the crash. Look for tensors that a model, hook or metric keeps '
                'without .detach() or .item().'
            )

    def _follow_peak(self, peak: float, batch: Any) -> None:
        if not self._spikes.add(self._iteration, peak - self._floor):
            self._level = max(self._level, peak)
        elif 'spike' not in self._findings:
            usual = self._floor + self._spikes.usual_mib
            self._findings['spike'] = '\n  '.join(
                [
                    f'A rare large batch{self._name} reached {format_mib(peak)}, against '
                    f'{format_mib(usual)} until then. Such a jump is not a leak. To leave room '
                    f'for the worst batch: {self._command(None)}',
                    *describe_batch(batch),
                ]
            )

    def _follow_host(self) -> None:
        growth = self._host_floor.add(resident())
        if growth:
            self._findings['host-leak'] = (
                f'Host RAM keeps growing{self._name}: by {format_mib(growth.mib)} in '
                f'{growth.readings * ROUND} iterations. Look for a dataset, hook or metric that '
                'keeps what it has seen. If it is in the loader workers, '
                'persistent_workers=False frees it after each epoch.'
            )

    def _compare_with_card(self, capacity: int) -> None:
        for phase, peak in self._peaks.items():
            if peak.exact and peak.mib >= NEARLY_FULL * capacity:
                self._findings.setdefault(
                    f'{phase}-full',
                    f'The card is nearly full{self._name}: {PHASE_NAMES[phase]} reached '
                    f'{format_mib(peak.mib)} of the {format_mib(capacity)} free for tensors. '
                    'A slightly larger batch would end the run. For more room: '
                    f'{self._command(phase)}',
                )


class RankSummary:
    """Puts the ranks' reports together, and lets each kind of warning through once."""

    def __init__(self) -> None:
        self.peaks: dict[Phase, dict[int, MeasuredPeak]] = {}
        self._imbalance = ImbalanceDetector()
        self._told: set[str] = set()

    def add(self, reports: Sequence[Report | None], whole_round: bool) -> list[str]:
        """The new warnings. A rank whose watcher has failed reports None."""
        findings: dict[str, str] = {}
        for rank, report in enumerate(reports):
            if report is not None:
                findings = {**report.findings, **findings}
                for phase, peak in report.peaks.items():
                    self.peaks.setdefault(phase, {})[rank] = peak
        if whole_round and all(reports):
            findings.update(self._compare_ranks([report for report in reports if report]))
        news = [text for kind, text in findings.items() if kind not in self._told]
        self._told.update(findings)
        return news

    def scalars(self, phase: Phase) -> dict[str, int]:
        """Names differ by phase, because backends get them without the `train/` or `val/`."""
        peaks = {rank: round(peak.mib) for rank, peak in self.peaks.get(phase, {}).items()}
        scalars = {f'{phase}_peak_mib': max(peaks.values())} if peaks else {}
        if len(peaks) > 1:
            scalars.update({f'{phase}_peak_mib_rank{rank}': mib for rank, mib in peaks.items()})
        return scalars

    def _compare_ranks(self, reports: Sequence[Report]) -> dict[str, str]:
        found = self._imbalance.add([report.level for report in reports])
        if found is None or 'leak' in reports[found[0]].findings:
            return {}
        rank, others = found
        return {
            'imbalance': f'Rank {rank} keeps using far more GPU memory than the others: '
            f'{format_mib(reports[rank].level)} against {format_mib(others)}. It will run out '
            'first. Look for work that only this rank does (visualisation, a teacher or a '
            'checkpoint kept on its GPU), or for a sampler that gives it the large images.'
        }


class Growth(NamedTuple):
    mib: float
    readings: int


class LeakDetector:
    """Finds a steady rise in the lowest reading of each window.

    A large batch lifts a peak but no window's minimum, and a cache that fills once lifts the
    minimum once. Windows of several lengths run side by side, to catch slow leaks and late ones.
    """

    def __init__(self, window: int, noticeable_mib: float, scales: int = _SCALES) -> None:
        self._window = window
        self._noticeable = noticeable_mib
        self._readings: list[float] = []
        self._lows: deque[float] = deque(maxlen=_RISING_WINDOWS)
        self._longer = LeakDetector(4, noticeable_mib, scales - 1) if scales > 1 else None

    def add(self, mib: float) -> Growth | None:
        self._readings.append(mib)
        if len(self._readings) < self._window:
            return None
        low = min(self._readings)
        self._readings.clear()
        self._lows.append(low)
        slow = self._longer.add(low) if self._longer else None
        growth = self._rise() or slow
        return growth and Growth(growth.mib, growth.readings * self._window)

    def _rise(self) -> Growth | None:
        lows = list(self._lows)
        steps = [later - earlier for earlier, later in zip(lows, lows[1:])]
        total = sum(steps)
        if len(lows) < _RISING_WINDOWS or total < self._noticeable:
            return None
        return Growth(total, len(steps)) if min(steps) >= total / len(steps) / 3 else None


class SpikeDetector:
    """Finds an iteration that takes far more, on top of its floor, than any before it."""

    def __init__(self) -> None:
        self.usual_mib = 0.0  # the most that an ordinary iteration took

    def add(self, iteration: int, taken_mib: float) -> bool:
        limit = max(self.usual_mib * _SPIKE_RATIO, self.usual_mib + _NOTICEABLE_MIB)
        if iteration > _SPIKE_AFTER and self.usual_mib and taken_mib > limit:
            return True
        self.usual_mib = max(self.usual_mib, taken_mib)
        return False


class ImbalanceDetector:
    """Finds a rank that stays far above the others, round after round."""

    def __init__(self) -> None:
        self._highest: deque[int | None] = deque(maxlen=_IMBALANCE_ROUNDS)

    def add(self, levels: Sequence[float]) -> tuple[int, float] | None:
        """That rank and the median of the others."""
        if len(levels) < 2:
            return None
        top = max(range(len(levels)), key=levels.__getitem__)
        others = statistics.median([*levels[:top], *levels[top + 1 :]])
        far = levels[top] > max(others * _IMBALANCE_RATIO, others + _NOTICEABLE_MIB)
        self._highest.append(top if far else None)
        return (top, others) if self._highest.count(top) == _IMBALANCE_ROUNDS else None
