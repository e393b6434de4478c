"""Training memory against batch size. Every point is a trace of its own."""

from __future__ import annotations

from dataclasses import dataclass

from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, LoadedConfig
from mmfit.estimation.estimator import Estimator

_FURTHEST = 8  # times the config's batch; larger batches take too long to trace


@dataclass(frozen=True)
class BatchCurve:
    batch: int  # the config's own
    required_mib: dict[int, int]  # by batch, ascending
    refused: dict[int, str]  # why a batch has no point


def trace_batches(config: LoadedConfig, estimator: Estimator, card: Card | None) -> BatchCurve:
    """A few batches around the config's own, and the one that about fills the card."""
    dialect = dialect_for(config)
    own = dialect.settings().train_batch
    required = {own: estimator.train(config).required_mib}
    refused: dict[int, str] = {}

    def trace(batch: int) -> None:
        if batch < 1 or batch in required or batch in refused:
            return
        try:
            if dialect.batch_refusal(batch):
                raise MMFitError(dialect.batch_refusal(batch))
            required[batch] = estimator.train(config.edited(dialect.batch(batch))).required_mib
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
