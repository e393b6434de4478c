"""The worker's answer to `worst_batch`."""

from __future__ import annotations

from typing import Any, Sequence

from mmfit.core.job import DataFacts, Generation, Phase
from mmfit.core.tree import Tree
from mmfit.runtime.batches import worst_batches


def describe(
    tree: Tree,
    package: str,
    generation: Generation,
    phase: Phase,
    facts: dict[str, Any],
    batch_size: int,
    imports: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """The worst batches as plain data, the one with the largest input first."""
    from mmfit.worker.framework import activate

    cfg = activate(tree, package, generation, imports).cfg
    batches = worst_batches(cfg, package, generation, phase, DataFacts(**facts), batch_size)
    return [
        {key: value for key, value in vars(batch).items() if key != 'data'} for batch in batches
    ]
