"""The GPUs of this machine, asked of nvidia-smi so that no CUDA context is made."""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import dataclass

_FIELDS = 'index,uuid,name,memory.total'
_NEWER_FIELDS = 'compute_cap,mig.mode.current'  # older drivers refuse the whole query


@dataclass(frozen=True)
class LocalGpu:
    index: str
    uuid: str
    name: str
    total_mib: int
    capability: tuple[int, int] | None


def visible_gpus() -> list[LocalGpu]:
    """The GPUs that CUDA may hand to a job, or more where that cannot be told."""
    chosen = os.environ.get('CUDA_VISIBLE_DEVICES')
    if chosen is not None and (chosen.strip() in ('', '-1', 'NoDevFiles') or 'MIG' in chosen):
        return []
    rows = _query(f'{_FIELDS},{_NEWER_FIELDS}') or _query(_FIELDS)
    gpus = [gpu for gpu in map(_parse, rows) if gpu]
    names = [name.strip() for name in (chosen or '').split(',')]
    # CUDA numbers unlike cards fastest first, and nvidia-smi by their slots.
    same_order = os.environ.get('CUDA_DEVICE_ORDER') == 'PCI_BUS_ID'
    uuids = tuple(name for name in names if name.startswith('GPU-'))
    named = [gpu for gpu in gpus if gpu.uuid.startswith(uuids) or same_order and gpu.index in names]
    return named or gpus


def memory_in_use_mib() -> int | None:
    """The most that is taken on any GPU that a job could get, if nvidia-smi says."""
    visible = {gpu.index for gpu in visible_gpus()}
    rows = (row.replace(',', ' ').split() for row in _query('index,memory.used'))
    used = (row[1] for row in rows if len(row) == 2 and row[0] in visible)
    return max((int(mib) for mib in used if mib.isdigit()), default=None)


def _query(fields: str) -> list[str]:
    command = ['nvidia-smi', f'--query-gpu={fields}', '--format=csv,noheader,nounits']
    try:
        done = subprocess.run(command, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return done.stdout.decode(errors='replace').splitlines()


def _parse(row: str) -> LocalGpu | None:
    index, uuid, name, total, capability, mig = [*map(str.strip, row.split(',')), *[''] * 6][:6]
    if not total.isdigit() or mig == 'Enabled':  # a job on a MIG card gets only a slice of it
        return None
    version = re.fullmatch(r'(\d+)\.(\d+)', capability)
    return LocalGpu(
        index, uuid, name, int(total), (int(version[1]), int(version[2])) if version else None
    )
