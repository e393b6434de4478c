"""Keep the trace of a huge batch, or of crowded images, to seconds."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

from torch import nn

from mmfit.runtime.trained_model import samplers_and_assigners
from mmfit.worker.hollow.long_loops import long_loops_shortened
from mmfit.worker.hollow.mode import HollowMode
from mmfit.worker.hollow.repeated_calls import calls_repeated
from mmfit.worker.hollow.work import Work


@contextmanager
def shortcuts(mode: HollowMode, model: nn.Module) -> Iterator[None]:
    owners = [*model.modules(), *(helper for _, helper in samplers_and_assigners(model))]
    work = Work(mode.ledger)
    with long_loops_shortened(mode, work, owners), calls_repeated(mode, work, owners):
        yield
