"""How many samples a training run draws, and in what batch its epochs end."""

from __future__ import annotations

import math
from dataclasses import replace

from mmfit.config import dialect_for
from mmfit.core.job import DataFacts, LoadedConfig
from mmfit.core.tree import lookup, type_name


def epoch_samples(config: LoadedConfig, images: int) -> int:
    samples, dataset = images, lookup(config.tree, *dialect_for(config).dataset_root('train'))
    while isinstance(dataset, dict):
        if type_name(dataset) == 'RepeatDataset':
            samples *= dataset.get('times', 1)
        dataset = dataset.get('dataset')
    return samples


def run_iterations(config: LoadedConfig, images: int | None, gpus: int) -> int | None:
    dialect = dialect_for(config)
    length = dialect.run_length()
    if not isinstance(length, (int, float)):
        return None
    if dialect.by_iteration():
        return round(length)
    batch = dialect.settings().train_batch * gpus
    return round(length * math.ceil(epoch_samples(config, images) / batch)) if images else None


def with_run_length(facts: DataFacts, config: LoadedConfig, gpus: int) -> DataFacts:
    """Rounded up to a power of two, so that runs of about one length share their traces."""
    dialect = dialect_for(config)
    if dialect.by_iteration():
        each = dialect.settings().train_batch * gpus
    else:
        each = epoch_samples(config, facts.images or 0)
    length = dialect.run_length()
    if not isinstance(length, (int, float)) or length * each < 1:
        return facts
    return replace(facts, run_samples=1 << int(length * each - 1).bit_length())


def mixed_last_batch(facts: DataFacts, config: LoadedConfig, gpus: int) -> int:
    """The size of the largest batch of both wide and tall images that can end an epoch, or 0.

    The sampler joins what is left of the two groups, and cuts that into batches.
    """
    dialect = dialect_for(config)
    size = dialect.settings().train_batch
    if not dialect.mixes_leftovers(size):
        return 0
    if facts.wide_and_tall is None:
        left = list(range(2, 2 * size - 1))
    elif gpus == 1:
        wide, tall = (count % size for count in facts.wide_and_tall)
        left = [wide + tall] if wide and tall else []
    else:  # each rank gets an equal share, in any mix
        rest = -(-sum(facts.wide_and_tall) // gpus) % size
        most = sum(min(count, size - 1) for count in facts.wide_and_tall)
        left = [n for n in (rest, rest + size) if 2 <= n <= most and all(facts.wide_and_tall)]
    kept = [count for count in left if count > size or not dialect.drops_leftovers()]
    return min(max(kept, default=0), size)
