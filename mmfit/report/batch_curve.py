"""Memory against batch size. Every point is a trace of its own."""

from __future__ import annotations

from dataclasses import dataclass

from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, LoadedConfig, Phase
from mmfit.estimation.estimator import Estimator

_FURTHEST = 8  # times the config's batch; larger batches take too long to trace


@dataclass(frozen=True)
class BatchCurve:
    batch: int  # the config's own
    required_mib: dict[int, int]  # by batch, ascending
    refused: dict[int, str]  # why a batch has no point


def trace_batches(config: LoadedConfig, estimator: Estimator, card: Card | None) -> BatchCurve:
    """A few batches around the config's own, and the one that about fills the card."""
    dialect, testing = dialect_for(config), estimator.workload.test
    phase: Phase = 'test' if testing else 'train'
    settings = dialect_for(dialect.tested(tta=False) if testing else config).settings()
    own = (settings.val_batch or 1) if testing else settings.train_batch
    required = {own: estimator.phase(config, phase).required_mib}
    refused: dict[int, str] = {}

    def trace(batch: int) -> None:
        if batch < 1 or batch in required or batch in refused:
            return
        try:
            if not testing and dialect.batch_refusal(batch):
                raise MMFitError(dialect.batch_refusal(batch))
            edits = dialect.val_batch(batch, phase) if testing else dialect.batch(batch)
            required[batch] = estimator.phase(config.edited(edits), phase).required_mib
        except MMFitError as error:
            refused[batch] = error.cause

    for batch in (own // 4, own // 2, own * 2):
        trace(batch)
    low, high = min(required), max(required)
    if card and required[high] > required[low]:
        per_sample = (required[high] - required[low]) / (high - low)
        filling = low + int((card.memory_mib - required[low]) // per_sample)
        trace(max(1, min(filling, own * _FURTHEST)))
    return BatchCurve(own, dict(sorted(required.items())), refused)
