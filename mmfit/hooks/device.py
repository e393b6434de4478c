"""Every call that the hook makes to CUDA's memory counters. Sizes are in MiB."""

from __future__ import annotations

from typing import Any

import torch

from mmfit.core.job import Card
from mmfit.core.units import MIB


class CudaMemory:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def card(self) -> Card:
        properties = torch.cuda.get_device_properties(self._device)
        capability = (properties.major, properties.minor)
        return Card(properties.name, properties.total_memory // MIB, capability)

    def capacity(self) -> int:
        """What this process's tensors could fill: its allocator's segments and the free rest."""
        free, _ = torch.cuda.mem_get_info(self._device)
        return (free + torch.cuda.memory_reserved(self._device)) // MIB

    def read(self) -> tuple[float, float]:
        """Allocated now, and the most since anyone last reset the peak."""
        # memory_allocated and max_memory_allocated would each flatten and sort every statistic.
        counter = torch.cuda.memory_stats_as_nested_dict(self._device)['allocated_bytes']['all']
        return counter['current'] / MIB, counter['peak'] / MIB

    def start_afresh(self) -> None:
        """Hand cached segments back and reset the peak. Never call this while training runs."""
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self._device)

    def occupy(self, mib: int) -> Any:
        """Take `mib` away for as long as the result is held."""
        return torch.empty(mib * MIB, dtype=torch.uint8, device=self._device)


def memory_of(model: torch.nn.Module) -> CudaMemory | None:
    """The GPU that holds `model`, if one does."""
    device = next((each.device for each in model.parameters() if each.is_cuda), None)
    return None if device is None else CudaMemory(device)
