"""Reads a CUDA out-of-memory error's figures."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mmfit.diagnose.signs import Sign

_UNITS = {'bytes': 2**-20, 'KiB': 2**-10, 'MiB': 1, 'GiB': 2**10, 'TiB': 2**20, 'EB': 2**40}
_AMOUNT = r'(\d{1,20}(?:\.\d+)?)(bytes|[KMGT]iB|EB)'
# What a process holds outside torch's allocator, at worst: an eager CUDA context and NCCL.
_OWN_OVERHEAD_MIB = 2560


@dataclass(frozen=True)
class Figures:
    """In MiB, for the card that overflowed."""

    wanted: float
    total: float
    free: float
    allocated: float
    unused: float  # reserved by torch, and holding no tensor
    own: float | None  # all that this process holds, which torch 2.1 and later say
    allowed: float | None = None  # by set_per_process_memory_fraction

    @property
    def capped(self) -> bool:
        """The fraction refused the request, whatever the card had left."""
        held = self.allocated + self.unused
        return self.allowed is not None and self.allowed < min(self.total, held + self.wanted)

    @property
    def others(self) -> float:
        own = self.allocated + self.unused if self.own is None else self.own
        return self.total - self.free - own

    @property
    def shared(self) -> bool:
        """Others hold more than overheads explain."""
        floor = _OWN_OVERHEAD_MIB if self.own is None else 1024
        return self.others > max(floor, min(0.15 * self.total, 2 * _OWN_OVERHEAD_MIB))

    @property
    def fits_alone(self) -> bool:
        return self.wanted <= self.free + self.unused + self.others

    @property
    def fragmented(self) -> bool:
        total, free = self.total, self.free
        if self.capped and self.allowed:
            total, free = self.allowed, min(free, self.allowed - self.allocated - self.unused)
        return self.unused >= 0.12 * total and free < self.wanted <= free + self.unused


def read_request(sign: Sign) -> float | None:
    """The MiB that a GPU or host allocation asked for."""
    match = re.search(f'[Tt]riedtoallocate(?:morethan)?{_AMOUNT}', ''.join(sign.line.split()))
    return float(match[1]) * _UNITS[match[2]] if match else None


def read_figures(sign: Sign) -> Figures | None:
    # Without white space, it does not matter where a terminal wrapped the message.
    text = ''.join(sign.message.split()).partition('Triedtoallocate')[2]
    text = f'wanted{text.partition("Triedtoallocate")[0]}'

    def amount(*patterns: str) -> float | None:
        found = (re.search(pattern.format(_AMOUNT), text) for pattern in patterns)
        return next((float(match[1]) * _UNITS[match[2]] for match in found if match), None)

    wanted = amount('^wanted{}')
    total = amount(';{}totalcapacity', 'totalcapaci?tyof{}')  # torch 2.1 misspells it
    free = amount(';{}free', 'ofwhich{}isfree')
    allocated = amount(';{}alreadyallocated', 'allocatedmemory{}isallocated')
    reserved = amount(';{}reservedintotal')
    unused = amount(';{}cached', 'and{}isreservedbyPyTorchbutunallocated')
    if wanted is None or not total or free is None or allocated is None:
        return None
    if reserved is not None:
        unused = reserved - allocated
    if unused is None:  # cut off
        return None
    own = amount('thisprocesshas{}')
    if own is None:
        # In a container torch cannot tell which process it is.
        listed = re.findall(rf'Process\d+has{_AMOUNT}', text)
        held = (float(number) * _UNITS[unit] for number, unit in listed)
        own = min((mib for mib in held if mib >= allocated + unused), default=None)
    return Figures(wanted, total, free, allocated, unused, own, amount('{}allowed'))
