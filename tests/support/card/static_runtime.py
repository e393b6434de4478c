"""Torch 1.13 links its own copy of CUDA's runtime into its allocator, out of a preload's reach."""

import ctypes
import functools
import mmap
import platform
import re
import subprocess
from pathlib import Path

import torch

from .runtime import CardUnavailable


@functools.lru_cache(maxsize=None)
def redirect():
    """Make each function of that copy jump to the stand-in's. Call it before using the card."""
    if torch.__version__ >= (2, 0):
        return
    if platform.machine() != 'x86_64':
        raise CardUnavailable(f'torch {torch.__version__} is simulated only on x86-64')
    process = ctypes.CDLL(None)
    stand_in = ctypes.CDLL('libcuda.so.1')
    maps = Path('/proc/self/maps').read_text()
    for name in ('libc10_cuda.so', 'libtorch_python.so'):
        start, file = re.search(rf'^(\w+)-.* (/.*/{re.escape(name)})$', maps, re.M).groups()
        symbols = subprocess.run(['nm', file], capture_output=True, text=True, check=True).stdout
        for offset, function in re.findall(r'^(\w+) t (cuda[A-Z]\w+)$', symbols, re.M):
            if 'GetError' in function:
                continue
            # Like the rest of the stand-in, a call that it does not define just succeeds.
            target = getattr(stand_in, function, stand_in.cudaDeviceSynchronize)
            address = ctypes.cast(target, ctypes.c_void_p).value
            jump = b'\x48\xb8' + address.to_bytes(8, 'little') + b'\xff\xe0'  # mov rax; jmp rax
            entry = int(start, 16) + int(offset, 16)
            pages = ctypes.c_void_p(entry - entry % mmap.PAGESIZE)
            access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
            if process.mprotect(pages, 2 * mmap.PAGESIZE, access):
                raise CardUnavailable(f'{name} cannot be patched in memory')
            ctypes.memmove(entry, jump, len(jump))
