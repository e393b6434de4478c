"""Keep the trace of a huge batch, of crowded images or of many windows to seconds."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import Iterator

from torch import nn

from mmfit.runtime.trained_model import backbones, samplers_and_assigners
from mmfit.worker.hollow.long_loops import long_loops_shortened
from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.repeated_calls import calls_repeated
from mmfit.worker.hollow.windows import backbone_passes
from mmfit.worker.hollow.work import Work
from mmfit.worker.steps.similarity_masks import similarity_masks_counted
from mmfit.worker.steps.value_asserts import value_asserts_passing


@contextmanager
def shortcuts(mode: HollowMode, model: nn.Module) -> Iterator[None]:
    owners = [*model.modules(), *(helper for _, helper in samplers_and_assigners(model))]
    work = Work(mode.ledger)
    with ExitStack() as stack:
        passes = stack.enter_context(backbone_passes(mode.ledger, backbones(model)))
        stack.enter_context(long_loops_shortened(mode, work, owners, passes))
        stack.enter_context(calls_repeated(mode, work, owners))
        stack.enter_context(value_asserts_passing())
        stack.enter_context(similarity_masks_counted(mode, model))
        yield
