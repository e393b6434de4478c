"""A huge result comes back from the device as one number, broadcast. Keep it so in numpy."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.real_ops import LARGEST_REAL_TENSOR
from mmfit.worker.hollow.rules import FUNCTIONS


class _Broadcast(np.ndarray):
    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        plain = np.asarray(self)
        if not plain.size or any(plain.strides):
            return plain.astype(dtype, *args, **kwargs)
        one = np.array(plain.flat[0]).astype(dtype)
        return np.lib.stride_tricks.as_strided(one, plain.shape, plain.strides).view(_Broadcast)


@FUNCTIONS.register(Tensor.numpy)
def _numpy(func: Any, tensor: Tensor, **options: Any) -> Any:
    HollowMode.current.left_torch |= tensor.is_floating_point()
    array = func(tensor, **options)
    is_broadcast = array.size > LARGEST_REAL_TENSOR and not any(array.strides)
    return array.view(_Broadcast) if is_broadcast else array
