"""Sizes and versions as people type and read them. Every size inside mmfit is in MiB."""

from __future__ import annotations

import re

from mmfit.core.errors import MMFitError

MIB = 2**20

_SIZE = re.compile(r'(\d{1,15}(?:\.\d*)?|\.\d+)\s*([kmgt])(ib|i|b|)', re.IGNORECASE)


def parse_size(text: str) -> int:
    """MiB in `text`. GiB, Gi and a bare G (as slurm writes it) are binary; GB is decimal."""
    match = _SIZE.fullmatch(str(text).strip())
    if not match:
        raise MMFitError(
            f'{text!r} is not an amount of memory.',
            'Give a number and a unit, such as 11GiB, 16GB or 11000MiB.',
        )
    number, prefix, suffix = match.groups()
    base = 1000 if suffix.lower() == 'b' else 1024
    mib = int(float(number) * base ** ('kmgt'.index(prefix.lower()) + 1) / MIB)
    if mib < 1:
        raise MMFitError(f'{text!r} is less than 1 MiB.', 'Give an amount such as 11GiB.')
    return mib


def parse_cuda(text: str | None) -> tuple[int, int] | None:
    """The CUDA version in `torch.version.cuda`, 11.6, or at the end of a release, 1.13.1+cu116."""
    match = re.search(r'\+cu(\d{1,2})(\d)\b', text or '') or re.match(
        r'(9|1\d)\.(\d)\b', text or ''
    )
    return (int(match[1]), int(match[2])) if match else None


def format_mib(mib: float) -> str:
    if abs(mib) >= 1024:
        return f'{mib / 1024:.1f} GiB'
    return f'{mib:.0f} MiB' if abs(mib) >= 1 or not mib else f'{mib:.1g} MiB'
