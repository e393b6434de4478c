"""Train on smaller images."""

from __future__ import annotations

from typing import Any

from mmfit.config import dialect_for
from mmfit.core.results import Change
from mmfit.core.tree import KeyPath, Tree, lookup, type_name, walk
from mmfit.levers import sizes
from mmfit.levers.base import Lever, Option, Situation, Unavailable

SMALLEST_INPUT = 64
YOLOX_DEFAULTS = {'input_size': (640, 640), 'random_size_range': (15, 25), 'size_multiplier': 32}


def options(situation: Situation) -> list[Option]:
    tree, dialect = situation.config.tree, dialect_for(situation.config)
    fixed = sizes.fixed_size_backbone(tree)
    if fixed:
        raise Unavailable(f'{fixed} is built for one input size.')
    if max(situation.before.training.input_shape[-2:], default=0) <= SMALLEST_INPUT:
        raise Unavailable('The training images are already tiny.')
    paths = dialect.pipeline_paths('train')
    old = [lookup(tree, *path) for path in paths]
    found: list[Option] = []
    for shrink in sizes.shrinks(tree, paths):
        new = shrink.steps(old)
        model = _model_sizes(tree, shrink, dialect.random_resizer)
        edits = sizes.changed(tree, {**dict(zip(paths, new)), **model})
        if not edits or (found and edits == found[-1].change.edits):
            continue
        why = f'train at {sizes.describe(old, new, shrink.factor)}.'
        change = Change('train-size', edits, why, cost='accuracy may drop')
        note = (
            'train-size does not shrink validation, so objects look larger there than in '
            'training. A smaller validation size (--with val-cap) may score better.'
        )
        found.append(Option(change, notes=(note,) if situation.before.val else ()))
    if not found:
        raise Unavailable('The training pipeline names no size that could be made smaller.')
    return found


def _model_sizes(tree: Tree, shrink: sizes.Shrink, resizer: str) -> dict[KeyPath, Any]:
    """Padding and resizing that the model does to each training batch."""
    values: dict[KeyPath, Any] = {}
    for path, node in walk(tree['model'], ('model',)):
        if path[-1] == 'data_preprocessor':
            values.update(_preprocessor_sizes(path, node, shrink))
    if 'data_preprocessor' not in tree['model'] and isinstance(tree.get('data_preprocessor'), dict):
        values.update(
            _preprocessor_sizes(('data_preprocessor',), tree['data_preprocessor'], shrink)
        )
    if type_name(tree['model']) == resizer:  # YOLOX, where it draws its own sizes
        model = {**YOLOX_DEFAULTS, **tree['model']}
        unit = model['size_multiplier']
        values['model', 'input_size'] = shrink.sizes(model['input_size'])
        steps = [shrink.edge(step * unit) // unit for step in model['random_size_range']]
        values['model', 'random_size_range'] = tuple(steps)
    return values


def _preprocessor_sizes(path: KeyPath, node: Tree, shrink: sizes.Shrink) -> dict[KeyPath, Any]:
    values = {(*path, 'size'): shrink.sizes(node.get('size'))}
    if (node.get('size_divisor') or 0) > sizes.LARGEST_STRIDE:
        values[(*path, 'size_divisor')] = shrink.edge(node['size_divisor'])
    if isinstance(node.get('batch_augments'), (list, tuple)):
        augments = shrink.steps(node['batch_augments'])
        for augment in augments:
            if 'random_size_range' in augment:
                augment['random_size_range'] = shrink.sizes(augment['random_size_range'])
        values[(*path, 'batch_augments')] = augments
    return values


LEVER = Lever(
    'train-size',
    'train',
    options,
    changes_results=True,
    order=110,
    effect='shrinks_images',
    undone_by_resume=False,
)
