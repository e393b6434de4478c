"""The GPU and host memory that a rank has and uses, in MiB. Only this file calls CUDA for it."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import socket
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Sequence

import psutil
import torch

from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, Target
from mmfit.core.units import MIB, format_mib, parse_cuda
from mmfit.estimation.card_records import with_measured_context
from mmfit.estimation.cards import catalogued
from mmfit.estimation.context import outside_allocator
from mmfit.estimation.host_ram import GPUS_PER_MACHINE
from mmfit.hooks.options import HookOptions

_NO_LIMIT = 2**60  # cgroup v1 writes "no limit" as the largest page-aligned number
_DRIVER = 'nvcuda.dll' if os.name == 'nt' else 'libcuda.so.1'


class CudaMemory:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def card(self) -> Card:
        properties = torch.cuda.get_device_properties(self._device)
        capability = (properties.major, properties.minor)
        return Card(properties.name, properties.total_memory // MIB, capability)

    def capacity(self) -> int:
        """What this process's tensors could fill: its allocator's segments and the free rest."""
        return (self._free_bytes() + torch.cuda.memory_reserved(self._device)) // MIB

    def _free_bytes(self) -> int:
        if hasattr(torch.cuda, 'mem_get_info'):  # since torch 1.10
            return torch.cuda.mem_get_info(self._device)[0]
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        with torch.cuda.device(self._device):
            torch.cuda.synchronize()  # the driver answers for the context that was used last
            status = ctypes.CDLL(_DRIVER).cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        if status:
            raise MMFitError(f'the CUDA driver gave error {status} in place of the free memory.')
        return free.value

    def read(self) -> tuple[float, float]:
        """Allocated now, and the most since anyone last reset the peak."""
        # memory_allocated and max_memory_allocated would each flatten and sort every statistic.
        counter = torch.cuda.memory_stats_as_nested_dict(self._device)['allocated_bytes']['all']
        return counter['current'] / MIB, counter['peak'] / MIB

    def start_afresh(self) -> None:
        """Hand cached segments back and reset the peak. Never call this while training runs."""
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self._device)

    def occupy(self, mib: int) -> torch.Tensor:
        """Take `mib` away for as long as the result is held."""
        return torch.empty(mib * MIB, dtype=torch.uint8, device=self._device)


def memory_of(model: torch.nn.Module) -> CudaMemory | None:
    """The GPU that holds `model`, if one does."""
    device = next((each.device for each in model.parameters() if each.is_cuda), None)
    return None if device is None else CudaMemory(device)


def cgroup_limit(root: Path = Path('/')) -> int | None:
    """The tightest memory limit on this process's cgroup or on any cgroup above it."""
    try:
        memberships = (root / 'proc/self/cgroup').read_text().splitlines()
    except OSError:
        return None
    mount = root / 'sys/fs/cgroup'
    limits = []
    for line in memberships:
        _, controllers, name = line.split(':', 2)
        if not controllers:
            top, file_name = mount, 'memory.max'
        elif 'memory' in controllers.split(','):
            top, file_name = mount / 'memory', 'memory.limit_in_bytes'
        else:
            continue
        # In a container the mount's top is the job's own cgroup, and the folders below are absent.
        group = PurePosixPath(name.lstrip('/'))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):
                limits.append(int((top / folder / file_name).read_text()))
    return min((limit // MIB for limit in limits if limit < _NO_LIMIT), default=None)


def resident() -> float:
    """This process and its loader workers. Shared pages count more than once: read only trends."""
    total = 0
    for pid in (os.getpid(), *(child.pid for child in multiprocessing.active_children())):
        with suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total / MIB


@dataclass(frozen=True)
class Budget:
    """The memory that one rank may fill, or the tightest rank."""

    card: Card | None = None  # the one that the user named, or the real one
    capacity_mib: int | None = None  # really free for tensors; None unless the card is real
    host_mib: int | None = None
    machine: str = ''
    rank: int = 0

    @classmethod
    def here(cls, options: HookOptions, memory: CudaMemory | None, rank: int) -> Budget:
        real = None if options.card else memory
        return cls(
            card=real.card() if real else options.card,
            capacity_mib=real.capacity() if real else None,
            host_mib=options.host_memory_mib or cgroup_limit(),
            machine=socket.gethostname(),
            rank=rank,
        )

    def target(self, gpus: int, distributed: bool = False) -> Target:
        """A real card counts without what other processes hold on it."""
        card = self.card
        major, minor = map(int, torch.__version__.split('.')[:2])
        target = Target(card, gpus, (major, minor), self.host_mib, parse_cuda(torch.version.cuda))
        if card is None or self.capacity_mib is None:
            return target
        target = with_measured_context(replace(target, card=catalogued(card)))
        # Already taken out of the capacity, and counted again by every estimate.
        outside = sum(outside_allocator(target, distributed).values())
        mib = min(card.memory_mib, self.capacity_mib + outside)
        return replace(target, card=Card(format_mib(mib), mib, card.capability))


def tightest(budgets: Sequence[Budget]) -> Budget:
    # The host estimate is for a full machine, which a job with one rank to a node never fills.
    ranks_assumed = min(len(budgets), GPUS_PER_MACHINE)
    host_limits = [
        budget.host_mib * ranks_assumed // sum(other.machine == budget.machine for other in budgets)
        for budget in budgets
        if budget.host_mib
    ]
    sizes = {one.rank: one.capacity_mib or one.card.memory_mib for one in budgets if one.card}
    least = budgets[min(sizes, key=sizes.__getitem__, default=0)]
    return Budget(least.card, least.capacity_mib, min(host_limits, default=None), rank=least.rank)
