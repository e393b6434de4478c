"""What a card must hold besides the allocator's segments, in MiB."""

from __future__ import annotations

NCCL_MIB = 600  # reports range from 500 to 1600, the high ones with many NVLink channels
_NCCL_DATA_CENTRE_MIB = 1200

_MARGIN_MIB = 150
# By whether shapes vary, which leaves slivers that one batch's replay cannot show.
_MARGIN_SHARE = {False: 0.05, True: 0.10}


def context_mib(capability: tuple[int, int], torch: tuple[int, int]) -> int:
    """The CUDA context, with the kernels that get loaded into it."""
    if torch < (1, 13):  # every kernel of torch, cuDNN and cuBLAS is loaded at start
        return 800 if capability < (7, 0) else 1100 if capability < (8, 0) else 1700
    if capability < (8, 0):
        return 400
    return 700 if _is_data_centre(capability) or capability >= (10, 0) else 500


def nccl_mib(capability: tuple[int, int], gpus: int) -> int:
    if gpus == 1:
        return 0
    return _NCCL_DATA_CENTRE_MIB if _is_data_centre(capability) else NCCL_MIB


def margin_mib(allocated_mib: int, varying: bool) -> int:
    return _MARGIN_MIB + round(allocated_mib * _MARGIN_SHARE[varying])


def describe_margin(varying: bool) -> str:
    reason = ', as batch shapes vary' if varying else ''
    return f'{_MARGIN_SHARE[varying]:.0%} of allocated memory plus {_MARGIN_MIB} MiB{reason}'


def _is_data_centre(capability: tuple[int, int]) -> bool:
    return capability in ((8, 0), (9, 0), (10, 0))
