"""What the kernels of research code allocate, as their source does it."""

from mmfit.worker.hollow.kernels import (  # noqa: F401 (they add to KERNELS)
    attention,
    causal_conv,
    deformable,
    selective_scan,
    swiglu,
    triton,
)
from mmfit.worker.hollow.kernels.table import KERNELS, timed

__all__ = ['KERNELS', 'timed']
