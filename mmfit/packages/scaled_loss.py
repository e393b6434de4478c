"""How a head's loss depends on the shape of the run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping


@dataclass(frozen=True)
class ScaledLoss:
    """A head that multiplies its mean loss by the GPU count, the batch per GPU, both or neither."""

    by_gpus: bool = False
    by_batch: bool = False
    # The head's arguments that weigh its terms, each a loss or a number, with their defaults.
    weights: Mapping[str, Any] = field(default_factory=dict)

    def multiplier(self, gpus: float, batch: int) -> float:
        return (gpus if self.by_gpus else 1) * (batch if self.by_batch else 1)
