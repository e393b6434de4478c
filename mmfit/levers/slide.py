"""Validate a segmentor through a window of its training crop."""

from __future__ import annotations

import math

from mmfit.config import dialect_for
from mmfit.core.job import PHASE_NAMES
from mmfit.core.results import Change
from mmfit.core.tree import Edit, lookup, walk
from mmfit.levers.base import AlreadyApplied, Lever, Option, Situation, Unavailable

_STRIDE = 2 / 3  # of the window, as in the stock configs


def options(situation: Situation) -> list[Option]:
    tree, phase = situation.config.tree, situation.estimator.workload.evaluated
    places = (('model', 'test_cfg'), ('test_cfg',))
    path = next((it for it in places if lookup(tree, *it, 'mode') in ('whole', 'slide')), None)
    if path is None or phase not in situation.before.phases:
        raise Unavailable("It is for a segmentor's validation.")
    if lookup(tree, *path, 'mode') == 'slide':
        raise AlreadyApplied('The model already slides a window.')
    if dialect_for(situation.config).fsdp():
        raise Unavailable('Under FSDP, ranks with unlike numbers of windows would wait for ever.')
    window = _training_crop(situation)
    if math.prod(situation.before.phases[phase].input_shape[-2:]) <= math.prod(window):
        raise Unavailable(f'The images in {PHASE_NAMES[phase]} are no larger than its crop.')
    stride = tuple(int(side * _STRIDE) for side in window)
    values = {'mode': 'slide', 'crop_size': window, 'stride': stride}
    edits = tuple(Edit((*path, key), value) for key, value in values.items())
    height, width = window
    why = f'{"validate and " * (phase == "val")}test through a {width}x{height} window.'
    return [Option(Change('slide', edits, why, cost='metrics move slightly, and take longer'))]


def _training_crop(situation: Situation) -> tuple[int, ...]:
    """Height and width."""
    if situation.before.train:
        return situation.before.train.input_shape[-2:]
    tree = situation.config.tree
    paths = dialect_for(situation.config).pipeline_paths('train')
    crops = [node.get('crop_size') for path in paths for _, node in walk(lookup(tree, *path))]
    for crop in filter(None, [*crops, lookup(tree, 'model', 'data_preprocessor', 'size')]):
        return (crop, crop) if isinstance(crop, int) else tuple(crop)
    raise Unavailable('The config names no training crop to use as the window.')


LEVER = Lever('slide', 'val', options, changes_results=True, order=85, undone_by_resume=False)
