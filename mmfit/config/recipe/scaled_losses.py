"""Keep a loss and a weight decay that their package scales by the shape of the run.

The rules for accumulation and the lr hold for a loss that is a mean. So a head that multiplies its
loss by the batch or the GPU count has its weights changed to undo the difference from the recipe's
shape, and the optimizer goes on being told the recipe's batch.
"""

from __future__ import annotations

from dataclasses import replace
from math import isclose
from typing import Any, Iterator, NamedTuple

from mmfit.config import dialect_for
from mmfit.config.chain import read_chain
from mmfit.config.dialects.rates import is_number, tidy
from mmfit.config.header import Recipe, read_header
from mmfit.config.optimizers import update_rule
from mmfit.config.recipe.batch_losses import depends_on_batch
from mmfit.config.recipe.owners import owned_parts
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Change
from mmfit.core.tree import Edit, KeyPath, Tree, lookup, type_name, walk
from mmfit.packages import PACKAGES, package_of
from mmfit.packages.scaled_loss import ScaledLoss

PARTS = ('loss', 'decay')  # the names of its changes
_WEIGHT = 'loss_weight'


class _Head(NamedTuple):
    path: KeyPath
    node: Tree
    loss: ScaledLoss


def depends_on_shape(config: LoadedConfig) -> bool:
    return bool(_heads(config) or _decay_batches(config) or depends_on_batch(config))


def lr_suits_any_shape(config: LoadedConfig) -> bool:
    """Whether the loss is a sum over all GPUs' samples, so that each sample's step is fixed."""
    sums = [head.loss.by_gpus and head.loss.by_batch for head in _heads(config)]
    optimizer = update_rule(lookup(config.tree, 'optim_wrapper', 'optimizer'))
    return bool(sums) and all(sums) and optimizer == 'SGD'


def with_loss_shape(recipe: Recipe, config: LoadedConfig) -> Recipe:
    """Unless a fit has said otherwise, the weights are those for the recipe's own GPUs."""
    if recipe.loss_shape or not depends_on_shape(config):
        return recipe
    batch = dialect_for(config).settings().train_batch
    batch = max(1, recipe.iteration_batch // recipe.gpus) if recipe.gpus else batch
    return replace(recipe, loss_shape=(recipe.iteration_batch / batch, batch))


def kept_scale(config: LoadedConfig, recipe: Recipe, gpus: int, batch: int) -> list[Change]:
    """What gives `gpus` GPUs at `batch` each the recipe's loss and weight decay."""
    if not recipe.loss_shape:
        return []
    changes = []
    for head in _heads(config):
        was, now = head.loss.multiplier(*recipe.loss_shape), head.loss.multiplier(gpus, batch)
        if not isclose(was, now):
            why = (
                f'Loss weights x{was / now:.4g}, as {type_name(head.node)} multiplies its loss by '
                f'{_factors(head.loss)}: {now:g}, not {was:g}.'
            )
            changes.append(Change('loss', tuple(_weighted(head, was / now)), why))
    old_gpus, old_batch = recipe.loss_shape
    of_recipe = recipe.total_batch if any(map(read_header, config.files)) else old_gpus * old_batch
    for path, told in _decay_batches(config).items():
        # One that a user kept in step with a batch of their own is no part of the recipe. After a
        # fit it stands for the recipe's total, and equals the batch only by chance.
        in_step = told == dialect_for(config).settings().train_batch
        in_step = in_step and _is_users_own(config, path)
        total = of_recipe if in_step else old_gpus * told
        if not isclose(total, gpus * told):
            share = tidy(total / gpus)
            why = f'{path[-1]} only scales the weight decay, which stays the one for {total:g}.'
            changes.append(
                Change('decay', (Edit(path, int(share) if share % 1 == 0 else share),), why)
            )
    return changes


def _is_users_own(config: LoadedConfig, path: KeyPath) -> bool:
    """Whether the key was set after the last fit, or there was none."""
    for link in read_chain(config):
        if link.path and read_header(link.path):
            return False
        if path in link.values:
            break
    return True


def loss_growth(before: LoadedConfig, after: LoadedConfig, gpus: int) -> float:
    """The size of `after`'s loss over that of `before`'s, on the same GPUs."""

    def size(config: LoadedConfig) -> float:
        batch = dialect_for(config).settings().train_batch
        sizes = (
            head.loss.multiplier(gpus, batch) * sum(filter(is_number, _weights(head).values()))
            for head in _heads(config)
        )
        return sum(sizes) or 1

    return size(after) / size(before)


def unkept_scale(config: LoadedConfig, recipe: Recipe, gpus: int, batch: int) -> list[str]:
    """Warnings for a run whose loss weights are left as they are."""
    warnings = []
    for head in _heads(config) if recipe.loss_shape else ():
        ratio = head.loss.multiplier(gpus, batch) / head.loss.multiplier(*recipe.loss_shape or ())
        if not isclose(ratio, 1):
            warnings.append(
                f'{type_name(head.node)} multiplies its loss by {_factors(head.loss)}, so its '
                f"gradients are {ratio:.3g} times the recipe's. With SGD that acts as the lr does."
            )
    return warnings


def unknown_heads(config: LoadedConfig) -> Iterator[str]:
    """Warnings for heads that may scale their loss, by their name or the package they are in."""
    scaling = {name for each in PACKAGES for name, loss in each.head_losses.items() if loss.weights}
    for path, node, owner in owned_parts(config):
        name, known = type_name(node), owner.head_losses
        is_foreign = known and path[-1:] == ('bbox_head',)
        if name and name not in known and (is_foreign or name in scaling):
            yield (
                f'mmfit does not know {name}. If it multiplies its loss by the batch or the GPU '
                'count, as many YOLO heads do, the fitted config does not keep the recipe: '
                "multiply its loss weights by the recipe's product of the two over the new one."
            )


def _heads(config: LoadedConfig) -> list[_Head]:
    parts = owned_parts(config)
    found = ((path, node, owner.head_losses.get(type_name(node))) for path, node, owner in parts)
    return [_Head(path, node, loss) for path, node, loss in found if loss and loss.weights]


def _decay_batches(config: LoadedConfig) -> dict[KeyPath, float]:
    key = package_of(config).decay_batch_key
    parts = walk(config.tree.get('optim_wrapper'), ('optim_wrapper',))
    return {(*path, key): node[key] for path, node in parts if is_number(node.get(key))}


def _weights(head: _Head) -> dict[str, Any]:
    """Each term's weight. The default of a loss class other than the head's own is not known."""
    weights = {}
    for key, default in head.loss.weights.items():
        term = head.node.get(key, default)
        is_usual = isinstance(term, dict) and type_name(term) == type_name(default)
        weights[key] = lookup(term, _WEIGHT, default=1.0 if is_usual else None)
        weights[key] = term if is_number(term) else weights[key]
    return weights


def _weighted(head: _Head, factor: float) -> Iterator[Edit]:
    for key, weight in _weights(head).items():
        if not is_number(weight):
            raise MMFitError(
                f'The recipe cannot be kept: {type_name(head.node)} multiplies its loss by '
                f'{_factors(head.loss)}, and its {key} states no {_WEIGHT} that could undo it.',
                f'Write its {_WEIGHT} in the config, or pass --without accumulate,lr.',
            )
        scaled, default = tidy(weight * factor), head.loss.weights[key]
        if is_number(default):
            yield Edit((*head.path, key), scaled)
        elif key in head.node:
            yield Edit((*head.path, key, _WEIGHT), scaled)
        else:
            yield Edit((*head.path, key), {**default, _WEIGHT: scaled})


def _factors(loss: ScaledLoss) -> str:
    return ' x '.join(['GPUs'] * loss.by_gpus + ['batch'] * loss.by_batch)
