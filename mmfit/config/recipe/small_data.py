"""A dataset too small for the recipe's total batch keeps its updates, and the lr is scaled."""

from __future__ import annotations

from math import prod

from mmfit.config import dialect_for
from mmfit.config.header import Recipe
from mmfit.config.recipe.scaled_losses import lr_suits_any_shape
from mmfit.config.run_length import epoch_samples
from mmfit.core.job import LoadedConfig

_FEW_UPDATES = 20  # in an epoch


def few_updates(config: LoadedConfig, images: int | None, total: int) -> str:
    """A clause that says how few updates an epoch has at this total batch, or '' with enough."""
    dialect = dialect_for(config)
    if not images or dialect.by_iteration():
        return ''
    samples = epoch_samples(config, images)
    if samples >= _FEW_UPDATES * total:
        return ''
    return (
        f'{images} images at a total batch of {total} leave {round(samples / total, 1):g} updates '
        'per epoch'
    )


def for_dataset(recipe: Recipe, config: LoadedConfig, gpus: int, images: int | None) -> Recipe:
    """`recipe`, or the config's own smaller total where accumulating up to it would starve the run.

    The counts stay too: a warm-up that is stretched to the recipe's samples would never end.
    """
    dialect = dialect_for(config)
    settings = dialect.settings()
    per_iteration = gpus * settings.train_batch
    own = per_iteration * settings.accumulation
    few = few_updates(config, images, recipe.total_batch)
    if own >= recipe.total_batch or not few or not dialect.lr():
        return recipe
    source = f"the config's batch, as its dataset is too small for {recipe.total_batch}"
    if recipe.loss_shape and lr_suits_any_shape(config):
        # A loss that shrinks with the total takes the place of a lower lr.
        summed = prod(recipe.loss_shape) * own / recipe.lr_batch
        shape = summed / settings.train_batch, settings.train_batch
        return Recipe(own, source, per_iteration, own, gpus, loss_shape=shape)
    said = (
        f'{few}, so the total stays {own} and the lr is scaled to it instead. '
        f'--base-batch {recipe.total_batch} accumulates all the same.'
    )
    warnings = (*recipe.warnings, said)
    return Recipe(own, source, per_iteration, recipe.lr_batch, gpus, warnings, recipe.loss_shape)
