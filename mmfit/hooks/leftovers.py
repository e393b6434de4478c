"""Free what trial steps leave behind outside the model, on the host and on the GPU."""

from __future__ import annotations

import ctypes
import gc
import sys
import traceback
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import Any

import torch

from mmfit.hooks.memory import CudaMemory
from mmfit.runtime.batches import forget_datasets


class Leftovers:
    """Encloses a trial. However it ends, the GPU then holds what it held before."""

    def __init__(self, model: torch.nn.Module, memory: CudaMemory) -> None:
        self._memory = memory
        self._gpu = next((each.device for each in model.parameters() if each.is_cuda), None)
        self._exit = ExitStack()
        self._leaf = torch.empty(0, device=self._gpu, requires_grad=True)
        self._view = self._leaf.view(0)

    def __enter__(self) -> Leftovers:
        if self._gpu is not None:
            # mmcv 1.x's --gpu-id leaves card 0 the current one, where a call would make a context.
            self._exit.enter_context(torch.cuda.device(self._gpu))
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        forget_datasets()
        if error is not None:
            _drop_frames(error, trace)
        # After an error CUDA may be past answering, and the error itself says more.
        with suppress(*([RuntimeError] if error else [])), self._exit:
            self.collect()
            _trim_heap()
            if self._gpu is not None and hasattr(torch._C, '_cuda_clearCublasWorkspaces'):
                # One that was cut from a segment of activations keeps all of it reserved.
                torch._C._cuda_clearCublasWorkspaces()
            self._memory.start_afresh()  # mmcv's logger never resets the peak, and would log ours

    def collect(self) -> None:
        """Free the tensors of the steps so far."""
        # A backward pass can raise before autograd's thread has let go of its pending gradients.
        # That thread takes up this empty pass only afterwards.
        torch.autograd.grad(self._view, self._leaf, self._view.detach(), retain_graph=True)
        gc.collect()


def _trim_heap() -> None:
    """glibc would keep the pages of the sandbox's copy of the model, and they count as used."""
    trim = getattr(ctypes.CDLL(None), 'malloc_trim', None) if sys.platform == 'linux' else None
    if trim is not None:
        trim(0)


class TrialTraceback(Exception):
    """Where in a trial an error arose, as text."""


def _drop_frames(error: BaseException, trace: TracebackType) -> None:
    """They hold a step's tensors as long as anyone holds the error, even after `frame.clear()`."""
    text = ''.join(traceback.format_exception(type(error), error, trace))
    trace.tb_next = error.__context__ = None
    error.__cause__ = TrialTraceback(f'\n{text}')
