"""Losses that are no mean over samples, so that accumulation alone does not keep a recipe."""

from __future__ import annotations

from math import isclose, prod
from typing import Iterator, NamedTuple

from mmfit.config import dialect_for
from mmfit.config.dialects.rates import is_number, tidy
from mmfit.config.header import Recipe
from mmfit.config.optimizers import update_rule
from mmfit.config.recipe.owners import owned_parts
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Change
from mmfit.core.tree import Edit, KeyPath, Tree, lookup, type_name, walk
from mmfit.packages import PACKAGES
from mmfit.packages.batch_losses import BatchLosses

# Their steps do not depend on the gradient's scale, except through `eps` and an L2 penalty.
_SCALE_FREE = ('Adam', 'AdamW')
_DEFAULT_EPS = 1e-8


class _Loss(NamedTuple):
    path: KeyPath
    node: Tree
    known: BatchLosses  # of the package whose class it is
    is_written: bool = True  # rather than its head's default


def depends_on_batch(config: LoadedConfig) -> bool:
    weighted = any(type_name(loss.node) in loss.known.weighted_sums for loss in _losses(config))
    return bool(weighted or _summed_loss(config) or _contrastive(config) or _distils(config))


def altered_loss(config: LoadedConfig, recipe: Recipe, gpus: int, batch: int) -> str:
    """Why `gpus` GPUs at `batch` each is another training, which no key can make up for, or ''."""
    shape, name = _shape(config, recipe), _contrastive(config)
    if name and not isclose(gpus * batch, prod(shape)):
        return f'{name} compares the samples of one batch with each other'
    if batch == shape[1]:
        return ''
    if _distils(config):
        return "the student's loss is summed over the batch and the distillation's is averaged"
    summed = _summed_loss(config)
    if summed and len(_losses(config)) > 1:
        return f'{summed} is summed over the batch and the other losses are averaged'
    optimizer = update_rule(lookup(config.tree, 'optim_wrapper', 'optimizer')) or 'the optimizer'
    if summed and optimizer not in _SCALE_FREE:
        return f'{summed} is summed over the batch, and the steps of {optimizer} shrink with it'
    return ''


def loss_warnings(config: LoadedConfig, recipe: Recipe, gpus: int, batch: int) -> Iterator[str]:
    reason, name = altered_loss(config, recipe, gpus, batch), _contrastive(config)
    shape = _shape(config, recipe)
    if reason and name:
        yield (
            f'{name} compares the samples of one iteration with each other: {gpus * batch} here, '
            f'and {prod(shape):g} in the recipe. That changes its loss even with accumulation.'
        )
    elif reason:
        yield (
            f"A batch of {batch} per GPU, not the recipe's {shape[1]}, changes the training even "
            f'with accumulation: {reason}.'
        )


def same_gradient_effect(
    config: LoadedConfig, recipe: Recipe, gpus: int, batch: int
) -> list[Change]:
    """Make up for a loss that is summed over one GPU's batch, at `batch` per GPU."""
    was, summed = _shape(config, recipe)[1], _summed_loss(config)
    if batch == was or altered_loss(config, recipe, gpus, batch):
        return []
    if summed:
        edits = tuple(_scaled_thresholds(config.tree, batch / was))
        why = (
            f"{summed} sums over the batch, so Adam's eps, L2 decay and clipping follow it from "
            f'{was} to {batch}.'
        )
    else:
        edits = tuple(edit for loss in _losses(config) for edit in _weighted(loss, was / batch))
        why = f'Weights x{was / batch:.4g} for a loss that sums over {batch} samples, not {was}.'
    return [Change('loss', edits, why)] if edits else []


def unkept_sum(config: LoadedConfig, recipe: Recipe, gpus: int, batch: int) -> list[str]:
    """Warnings for a config that is left as it is. Adam's eps alone is not worth one."""
    changes = same_gradient_effect(config, recipe, gpus, batch)
    keys = [edit.key for change in changes for edit in change.edits if edit.path[-1] != 'eps']
    said = (
        f"A loss is summed over {batch} samples per GPU, not the recipe's "
        f'{_shape(config, recipe)[1]}. Left as they are: {", ".join(keys)}.'
    )
    return [said] if keys else []


def _shape(config: LoadedConfig, recipe: Recipe) -> tuple[float, int]:
    """The GPUs and the batch per GPU that the losses are written for."""
    batch = dialect_for(config).settings().train_batch
    return recipe.loss_shape or (recipe.iteration_batch / batch, batch)


def _scaled_thresholds(tree: Tree, ratio: float) -> Iterator[Edit]:
    optimizer, clip = ('optim_wrapper', 'optimizer'), ('optim_wrapper', 'clip_grad')
    defaults: dict[KeyPath, float] = {
        (*optimizer, 'eps'): _DEFAULT_EPS,
        (*clip, 'max_norm'): 0,
        (*clip, 'clip_value'): 0,
    }
    settings = lookup(tree, *optimizer)
    if type_name(settings) == 'Adam' and not settings.get('decoupled_weight_decay'):
        defaults[(*optimizer, 'weight_decay')] = 0
    for path, default in defaults.items():
        value = lookup(tree, *path, default=default)
        if is_number(value) and value:
            yield Edit(path, tidy(value * ratio))


def _weighted(loss: _Loss, factor: float) -> list[Edit]:
    defaults = loss.known.weighted_sums.get(type_name(loss.node), {})
    weights = {key: tidy(loss.node.get(key, value) * factor) for key, value in defaults.items()}
    if weights and not loss.is_written:
        return [Edit(loss.path, {**loss.node, **weights})]
    return [Edit((*loss.path, key), weight) for key, weight in weights.items()]


def _contrastive(config: LoadedConfig) -> str:
    """These are names of methods, so they mean the same in any package."""
    methods = {name for each in PACKAGES for name in each.batch_losses.contrastive_models}
    names = (type_name(part) for _, part in walk(config.tree.get('model')))
    return next((name for name in names if name in methods), '')


def _distils(config: LoadedConfig) -> bool:
    parts = ((node, owner.batch_losses.distillers) for _, node, owner in owned_parts(config))
    return any(type_name(node) in of and not node.get(of[type_name(node)]) for node, of in parts)


def _losses(config: LoadedConfig) -> list[_Loss]:
    losses = []
    for path, node, owner in owned_parts(config):
        known = owner.batch_losses
        if type_name(node).endswith('Loss'):
            losses.append(_Loss(path, node, known))
        for key, default in known.head_defaults.get(type_name(node), {}).items():
            if key not in node:
                losses.append(_Loss((*path, key), default, known, is_written=False))
    return losses


def _summed_loss(config: LoadedConfig) -> str:
    for _, loss, known, _ in _losses(config):
        on_request = type_name(loss) in known.sums_on_request and not loss.get('size_average', True)
        if on_request or type_name(loss) in known.sums:
            return type_name(loss)
    return ''
