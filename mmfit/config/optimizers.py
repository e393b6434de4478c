"""What an optimizer's config says, also where ZeRO wraps it, and the names of what shards it."""

from __future__ import annotations

from typing import Any

from mmfit.core.tree import lookup, type_name

ZERO = 'ZeroRedundancyOptimizer'
STOCK_FSDP, OWN_FSDP = 'FSDPStrategy', 'RecipeFSDPStrategy'
OWN_RUNNER = 'RecipeRunner'
STRATEGY_RUNNERS = ('FlexibleRunner', OWN_RUNNER)
ZERO_HOOK = 'ZeroCheckpointHook'


def is_zero(optimizer: Any) -> bool:
    return type_name(optimizer) == ZERO


def update_rule(optimizer: Any) -> str:
    """Such as SGD or AdamW."""
    return str(lookup(optimizer, 'optimizer_type')) if is_zero(optimizer) else type_name(optimizer)
