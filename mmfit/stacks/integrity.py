"""Whether an installed stack still holds the files that pip put there.

The hashes in each package's RECORD decide. A seal beside the stack lists the sizes and times that
the files had when they last matched, so that a usual run reads none of them.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Iterable

from mmfit.core.atomic import write_whole
from mmfit.core.errors import MMFitError
from mmfit.core.inputs import file_state

# Some wheels ship their test suites as top-level packages. These are removed after the install.
STRAYS = ('benchmarks', 'bin', 'tests', 'yapftests')


def is_intact(stack: Path, packages: int) -> bool:
    seal = stack.with_name(f'{stack.name}.seal')
    with suppress(OSError, ValueError):
        sealed, *files = seal.read_text(encoding='utf-8').split('\n')
        if files and sealed == _states(stack, files):
            return True
    try:
        records = list(stack.glob('*.dist-info/RECORD'))
        hashes = _recorded_hashes(records)
        files = [*hashes, *(str(record.relative_to(stack)) for record in records)]
        states = _states(stack, files)
        if len(records) < packages or not all(_hash(stack / at) in hashes[at] for at in hashes):
            return False
    except (OSError, ValueError, csv.Error):
        return False
    with suppress(MMFitError):  # a cache that cannot be written is hashed on every run
        write_whole(seal, '\n'.join([states, *files]))
    return True


def _recorded_hashes(records: Iterable[Path]) -> dict[str, set[str]]:
    """A set, because two packages may ship one file. Bytecode has no hash, and is left out."""
    hashes: dict[str, set[str]] = {}
    for record in records:
        rows = list(csv.reader(record.read_text(encoding='utf-8').splitlines()))
        if not any(row[0].endswith('/RECORD') for row in rows if row):
            raise ValueError(f'{record} is cut short')
        for file, digest, _ in filter(None, rows):
            if digest.startswith('sha256=') and file.partition('/')[0] not in ('..', *STRAYS):
                hashes.setdefault(file, set()).add(digest.partition('=')[2])
    return hashes


def _hash(file: Path) -> str:
    digest = hashlib.sha256(file.read_bytes()).digest()
    return base64.urlsafe_b64encode(digest).decode().rstrip('=')


def _states(stack: Path, files: Iterable[str]) -> str:
    folder = os.path.join(stack, '')
    states = (file_state(folder + file, installed=True) for file in files)
    return hashlib.sha256('\n'.join(states).encode()).hexdigest()
