"""What the driver and NCCL hold on a card, outside torch's allocator, in MiB.

No trace shows these. They are allowances, unless `mmfit measure` has recorded the context.
"""

from __future__ import annotations

from mmfit.core.job import Target

ASSUMED_CAPABILITY = (8, 6)  # an RTX 30-series card, where only an amount of memory is given
_DATA_CENTRE = ((8, 0), (9, 0), (10, 0))


def capability_of(target: Target) -> tuple[int, int]:
    return (target.card and target.card.capability) or ASSUMED_CAPABILITY


def outside_allocator(target: Target, distributed: bool = False) -> dict[str, int]:
    """`distributed` says that the job starts NCCL even on one GPU."""
    nccl = _nccl(target) if distributed or target.gpus > 1 else 0
    return {'context': target.context_mib or context_allowance(target), 'nccl': nccl}


def least_outside_allocator(target: Target, distributed: bool) -> int:
    """A tenth less than the smallest figures that were measured or reported."""
    nccl = 330 if distributed or target.gpus > 1 else 0
    capability = (target.card and target.card.capability) or (0, 0)
    if target.loads_every_kernel:
        # A logged run left an RTX 3060 only 982 MiB, although reports for Ampere start at 1490.
        context = 640 if capability < (7, 0) else 790 if capability < (8, 0) else 880
    else:
        context = 120 if capability < (8, 0) else 450 if capability in _DATA_CENTRE else 270
    return min(context, target.context_mib or context) + nccl


def context_allowance(target: Target) -> int:
    """The CUDA context with its loaded kernels, rounded up from measurements and reports."""
    capability = capability_of(target)
    if target.loads_every_kernel:
        return 800 if capability < (7, 0) else 1100 if capability < (8, 0) else 1700
    if capability < (8, 0):
        return 400
    if capability in ((9, 0), (10, 0)):  # measured on an H100: 640 to 779
        return 800
    return 700 if capability in _DATA_CENTRE or capability >= (10, 0) else 500


def _nccl(target: Target) -> int:
    """Reports range from 500 to 1600, the high ones with many NVLink channels."""
    return 1200 if target.gpus > 1 and capability_of(target) in _DATA_CENTRE else 600


def has_nvlink(target: Target) -> bool:
    """These chips are mostly sold in servers that have it."""
    return capability_of(target) in ((6, 0), (7, 0), *_DATA_CENTRE)
