"""Change the cards of the process that runs on them."""

import ctypes
import gc
from pathlib import Path

import torch

from . import runtime


class Cards:
    def resize(self, mib, device=None):
        """Of one card or of all. `total_memory` and `mem_get_info` follow."""
        runtime.resize(mib, device)
        _reread_properties()

    def set_capability(self, major, minor):
        runtime.set_capability(major, minor)
        _reread_properties()

    def reset(self):
        """Back to the usual cards. Tensors that are still referenced stay on them."""
        self.set_capability(*runtime.USUAL_CAPABILITY)
        self.resize(runtime.USUAL_MIB)
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        torch.cuda.set_device(0)
        for device in range(torch.cuda.device_count()):
            torch.cuda.reset_peak_memory_stats(device)
            torch.cuda.reset_accumulated_memory_stats(device)


def _reread_properties():
    """Torch asks the runtime once, so the record that it keeps is filled in again."""
    torch.cuda.init()
    library = ctypes.CDLL(str(Path(torch.__file__).parent / 'lib' / 'libtorch_cuda.so'))
    kept_record = library._ZN2at4cuda19getDevicePropertiesEa  # at::cuda::getDeviceProperties
    kept_record.restype = ctypes.c_void_p
    for device in range(torch.cuda.device_count()):
        ctypes.CDLL(None).simulated_card_describe(ctypes.c_void_p(kept_record(device)), device)
