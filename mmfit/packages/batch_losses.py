"""Which of a package's losses are no mean over samples. Two packages may use one name."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

from mmfit.core.tree import Tree


@dataclass(frozen=True)
class BatchLosses:
    contrastive_models: tuple[str, ...] = ()  # compare the samples of all GPUs with each other
    # Losses that are summed over one GPU's batch, and take no weight.
    sums: tuple[str, ...] = ()
    sums_on_request: tuple[str, ...] = ()  # with size_average=False
    # Those that do take weights: each such argument, with its default.
    weighted_sums: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    # The heads that build one of these where the config is silent: the argument, and the loss.
    head_defaults: Mapping[str, Mapping[str, Tree]] = field(default_factory=dict)
    # Models that add a mean to their student's sum, unless the named argument is set.
    distillers: Mapping[str, str] = field(default_factory=dict)
