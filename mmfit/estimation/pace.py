"""Put a card's time on a trace's work.

Between two waits, the host queues kernels while the card runs them, so the slower of the two sets
the pace. A kernel takes the time of its arithmetic and of its bytes, each at a share of the peak.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple

from mmfit.core.job import PeakRates, Target
from mmfit.core.kernel_work import KernelWork, StepWork
from mmfit.estimation.cards import find_card, rates_of
from mmfit.estimation.context import capability_of, has_nvlink
from mmfit.estimation.host_ram import GPUS_PER_MACHINE

_ASSUMED_CARD = 'rtx3090'
_TF32_FROM, _TF32_PRODUCTS_UNTIL = (1, 7), (1, 11)  # the torch versions that use it unasked


class Efficiencies(NamedTuple):
    """Shares of the card's peak rates, and seconds. See docs/accuracy.md."""

    # Fitted to logged runs, by `tools/benchmark.py time`.
    arithmetic: float = 0.68
    winograd: float = 1.2  # it spares multiplications
    tensor_cores: float = 0.81  # the power of their lead over float32 that a layer gains
    streamed: float = 0.5
    kernel_s: float = 12e-6  # on the card
    launch_s: float = 24e-6  # on the host

    # Assumed, as the logs cannot tell them from the above.
    depthwise: float = 0.1
    layer: float = 2  # a layer's bytes partly move while it computes
    reduced: float = 0.5
    gathered: float = 0.3
    call_s: float = 2e-6
    wait_s: float = 20e-6


FITTED = Efficiencies()
LIKELY_RANGE = (0.62, 1.64)  # fitted too: 80% of the logged runs took so many times the prediction
# Allowances, in bytes a second.
_PCIE, _NETWORK, _NVLINK = 6e9, 20e9, 100e9
_COLLECTIVE_S = 100e-6  # of one small exchange between the ranks
_BACKWARD_SHARE = 0.6  # of a step, during which DDP's all-reduce is hidden


class Pace(NamedTuple):
    seconds: float  # of a forward and a backward pass
    update_seconds: float  # of the optimizer, and of the all-reduce that backward does not hide
    idle_seconds: float  # of both, that the card waits for Python

    def iteration_seconds(self, accumulation: int) -> float:
        return self.seconds + self.update_seconds / accumulation


def pace_of(work: StepWork, target: Target, fitted: Efficiencies = FITTED) -> Pace:
    prices = _Prices(target, fitted)
    (step, idle), (update, idle_update) = map(prices.of, (work.iteration, work.update))
    if target.gpus > 1:
        step += 2 * work.synced_norms * _COLLECTIVE_S
        per_byte = (target.gpus - 1) / target.gpus / _link_rate(target)
        update += max(0, 2 * work.gradient_bytes * per_byte - _BACKWARD_SHARE * step)  # in a ring
        update += work.broadcast_bytes * per_byte
        if work.sharded_bytes:
            step, update = max(step, 3 * work.sharded_bytes * per_byte), update / target.gpus
    return Pace(step, update, idle + idle_update)


def _link_rate(target: Target) -> float:
    if not has_nvlink(target):
        return _PCIE
    return _NVLINK if target.gpus <= GPUS_PER_MACHINE else _NETWORK


class _Prices:
    def __init__(self, target: Target, fitted: Efficiencies) -> None:
        rates = rates_of(target.card) or rates_of(find_card(_ASSUMED_CARD))
        assert isinstance(rates, PeakRates)
        torch = target.torch or (2, 0)
        plain = rates.tflops * 1e12 * fitted.arithmetic
        winograd = rates.tflops * 1e12 * fitted.winograd
        lead = rates.tensor_tflops / rates.tflops
        half = max(winograd, plain * lead**fitted.tensor_cores) if lead else plain
        has_tf32 = capability_of(target) >= (8, 0) and torch >= _TF32_FROM
        tf32 = plain * (lead / 2) ** fitted.tensor_cores * has_tf32
        bandwidth = rates.gb_per_s * 1e9
        self._fitted = fitted
        self._on_card = KernelWork(  # seconds for one of each
            launches=fitted.kernel_s,
            convolutions=1 / max(plain, tf32),
            winograd=1 / max(winograd, tf32),
            products=1 / max(plain, tf32 * (torch <= _TF32_PRODUCTS_UNTIL)),
            half=1 / half,
            depthwise=1 / (rates.tflops * 1e12 * fitted.depthwise),
            layer_bytes=1 / (bandwidth * fitted.layer),
            streamed=1 / (bandwidth * fitted.streamed),
            reduced=1 / (bandwidth * fitted.reduced),
            gathered=1 / (bandwidth * fitted.gathered),
        )

    def of(self, stretches: Iterable[KernelWork]) -> tuple[float, float]:
        """The seconds that they take, and how many of those the card is idle."""
        fitted, seconds, busy = self._fitted, 0.0, 0.0
        for work in stretches:
            on_card = sum(amount * price for amount, price in zip(work, self._on_card))
            on_host = work.launches * fitted.launch_s + work.calls * fitted.call_s
            copying = work.copied / _PCIE
            seconds += max(on_card, on_host) + work.waits * fitted.wait_s + copying
            busy += on_card + copying
        return seconds, seconds - busy
