"""Importing this module registers `ValCapHook` with mmengine."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any
from unittest import mock

from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmfit.runtime.capped_results import capped_batch, restore_size


@HOOKS.register_module()
class ValCapHook(Hook):
    """Post-process validation and test results at a capped size, then enlarge them on the CPU.

    Detectors and segmentors enlarge every mask or class to the size of the image file on the GPU.
    With this hook they enlarge to `max_edge` at most, and only the finished result is brought to
    the file's size, so metrics are still computed against the original annotations.

    Args:
        max_edge: The longest edge, in pixels, at which the GPU post-processes.
    """

    def __init__(self, max_edge: int) -> None:
        if isinstance(max_edge, bool) or not isinstance(max_edge, int) or max_edge < 1:
            raise ValueError(f'ValCapHook needs a positive whole max_edge, not {max_edge!r}.')
        self.max_edge = max_edge
        self._patches = ExitStack()

    def before_val(self, runner: Any) -> None:
        self._wrap(runner.model, 'val_step')

    def after_val(self, runner: Any) -> None:
        self._patches.close()

    def before_test(self, runner: Any) -> None:
        self._wrap(runner.model, 'test_step')

    def after_test(self, runner: Any) -> None:
        self._patches.close()

    def _wrap(self, model: Any, name: str) -> None:
        # The evaluator gets the step's results before any hook does, so the step is wrapped.
        self._patches.close()  # a loop that raised never reached its `after_` call
        step = getattr(model, name)

        def capped_step(data: Any) -> Any:
            return restore_size(step(capped_batch(data, self.max_edge)), data, self.max_edge)

        self._patches.enter_context(mock.patch.object(model, name, capped_step))
