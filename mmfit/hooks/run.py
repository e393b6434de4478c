"""What the check needs to know about a training run, whichever generation drives it."""

from __future__ import annotations

import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Sequence

import torch

from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, Target
from mmfit.core.units import format_mib
from mmfit.estimation.host_ram import GPUS_PER_MACHINE
from mmfit.estimation.overheads import context_mib, nccl_mib
from mmfit.hooks import host_usage as host
from mmfit.hooks.device import CudaMemory
from mmfit.hooks.options import HookOptions
from mmfit.hooks.steps import Steps


@dataclass(frozen=True)
class Run:
    cfg: Any  # the resolved Config, as the run uses it
    source: Path | None  # the file that the user trains
    dump: Path | None  # the run's own copy of it, with --cfg-options applied
    work_dir: Path
    steps: Steps
    validates: bool
    resumes: bool
    measurable: bool = True  # False while the model is not yet what it will be
    still_to_come_mib: int = 0  # what other hooks have yet to put on the GPU


@dataclass(frozen=True)
class Room:
    """What one rank has, or the tightest of them."""

    card: Card | None = None  # the one that the user named, or the real one
    capacity_mib: int | None = None  # really free for tensors; None unless the card is real
    host_mib: int | None = None
    machine: str = ''
    rank: int = 0

    @classmethod
    def here(cls, options: HookOptions, memory: CudaMemory | None, rank: int) -> Room:
        real = None if options.card else memory
        return cls(
            card=real.card() if real else options.card,
            capacity_mib=real.capacity() if real else None,
            host_mib=options.host_memory_mib or host.cgroup_limit(),
            machine=socket.gethostname(),
            rank=rank,
        )

    def target(self, gpus: int) -> Target:
        """A real card counts without what other processes hold on it."""
        card = self.card
        major, minor = map(int, torch.__version__.split('.')[:2])
        if card and card.capability and self.capacity_mib is not None:
            # Already taken out of the capacity, and counted again by every estimate.
            own = context_mib(card.capability, (major, minor)) + nccl_mib(card.capability, gpus)
            mib = min(card.memory_mib, self.capacity_mib + own)
            card = Card(format_mib(mib), mib, card.capability)
        return Target(card, gpus, (major, minor), self.host_mib)


def tightest(rooms: Sequence[Room]) -> Room:
    # The host estimate is for a full machine, which a job with one rank to a node never fills.
    ranks_assumed = min(len(rooms), GPUS_PER_MACHINE)
    host_limits = [
        room.host_mib * ranks_assumed // sum(other.machine == room.machine for other in rooms)
        for room in rooms
        if room.host_mib
    ]
    sizes = {room.rank: room.capacity_mib or room.card.memory_mib for room in rooms if room.card}
    least = rooms[min(sizes, key=sizes.__getitem__, default=0)]
    return Room(least.card, least.capacity_mib, min(host_limits, default=None), rank=least.rank)


def attempt(log: Any, doing: str, action: Callable[[], Any], otherwise: Any = None) -> Any:
    """A fault inside mmfit is logged, and never ends the run."""
    try:
        return action()
    except Exception as error:
        expected = isinstance(error, MMFitError)
        reason = str(error) if expected else f'{type(error).__name__}: {error}'
        log.warning(f'mmfit could not {doing}: {reason}', exc_info=not expected)
        return otherwise
