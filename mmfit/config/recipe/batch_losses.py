"""Losses that are no mean over samples, so that accumulation alone does not keep a recipe."""

from __future__ import annotations

from fractions import Fraction
from typing import Iterator

from mmfit.config import dialect_for
from mmfit.config.dialects.rates import is_number, tidy
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Change
from mmfit.core.tree import Edit, KeyPath, Tree, lookup, type_name, walk

# MoCo and DenseCL take their negatives from a queue, whose length the batch does not change.
_CONTRASTIVE = ('BarlowTwins', 'MoCoV3', 'SimCLR', 'SwAV')
_SUMMED = ('KLDiscretLoss',)
_SUMMED_ON_REQUEST = ('RLELoss', 'JSDiscretLoss')  # with size_average=False
_SUMMED_WITH_A_WEIGHT = ('AssociativeEmbeddingLoss',)
# Their steps do not depend on the gradient's scale, except through `eps` and an L2 penalty.
_SCALE_FREE = ('Adam', 'AdamW')
_DEFAULT_EPS = 1e-8


def altered_loss(config: LoadedConfig, batch: int) -> str:
    """Why training at `batch` per GPU is another training, which no key can make up for, or ''."""
    if batch == dialect_for(config).settings().train_batch:
        return ''
    model, summed = config.tree.get('model'), _summed_loss(config.tree)
    if _contrastive(model):
        return f'{_contrastive(model)} compares the samples of one batch with each other'
    if type_name(model) == 'DWPoseDistiller' and not lookup(model, 'two_dis'):
        return "the student's loss is summed over the batch and the distillation's is averaged"
    if summed and len(_losses(config.tree)) > 1:
        return f'{summed} is summed over the batch and the other losses are averaged'
    optimizer = type_name(lookup(config.tree, 'optim_wrapper', 'optimizer')) or 'the optimizer'
    if summed and optimizer not in _SCALE_FREE:
        return f'{summed} is summed over the batch, and the steps of {optimizer} shrink with it'
    return ''


def loss_warnings(config: LoadedConfig, batch: int, samples: int, wanted: int) -> Iterator[str]:
    """An iteration has `samples` on all GPUs together, where the recipe has `wanted`."""
    reason, name = altered_loss(config, batch), _contrastive(config.tree.get('model'))
    if name and (reason or samples != wanted):
        yield (
            f'{name} compares the samples of one iteration with each other: {samples} here, and '
            f'{wanted} in the recipe. That changes its loss even with accumulation.'
        )
    elif reason:
        yield f'Another batch changes the training even with accumulation: {reason}.'


def same_gradient_effect(config: LoadedConfig, batch: int) -> Change:
    """Make up for a loss that is summed over one GPU's batch, at `batch` per GPU."""
    tree = config.tree
    ratio = Fraction(batch, dialect_for(config).settings().train_batch)
    summed = '' if altered_loss(config, batch) else _summed_loss(tree)
    if summed:
        why = f"{summed} sums over the batch, so Adam's eps, L2 decay and clipping follow it."
        return Change('batch', tuple(_scaled_thresholds(tree, ratio)), why)
    edits = tuple(
        Edit((*path, 'loss_weight'), tidy(loss.get('loss_weight', 1) / float(ratio)))
        for path, loss in _losses(tree)
        if type_name(loss) in _SUMMED_WITH_A_WEIGHT
    )
    return Change('batch', edits, 'A loss that sums over the batch keeps its weight.')


def _scaled_thresholds(tree: Tree, ratio: Fraction) -> Iterator[Edit]:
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
            yield Edit(path, tidy(value * float(ratio)))


def _contrastive(model: Tree | None) -> str:
    return next((type_name(part) for _, part in walk(model) if type_name(part) in _CONTRASTIVE), '')


def _losses(tree: Tree) -> list[tuple[KeyPath, Tree]]:
    parts = walk(tree.get('model'), ('model',))
    return [(path, part) for path, part in parts if type_name(part).endswith('Loss')]


def _summed_loss(tree: Tree) -> str:
    for _, loss in _losses(tree):
        on_request = type_name(loss) in _SUMMED_ON_REQUEST and not loss.get('size_average', True)
        if on_request or type_name(loss) in _SUMMED:
            return type_name(loss)
    return ''
