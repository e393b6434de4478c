"""Tells which batch size was left behind when the others were cut."""

from __future__ import annotations

import re
from typing import Sequence

from mmfit.config import DIALECTS
from mmfit.diagnose.batch_sizes import Setting

# Recipes do mix batches of 128 and 32, and evaluation keeps no activations, so it may be larger.
TRAINING_RATIO = 8
EVALUATION_RATIO = 16

_LOADER_KEYS = {dialect.dataset_root('train')[0] for dialect in DIALECTS.values()}
_EVALUATION = re.compile(
    r'(?<![a-z])(val|valid|validation|test|eval\w*|infer\w*|predict\w*|dev)(?![a-z])'
)
# Totals over GPUs or steps, and the boxes that a detector samples from one image.
_NOT_A_STEP = re.compile(
    r'base_|total|global|effective|reference|nominal|per_im(age|g)|warmup|min_'
)


def role(setting: Setting, among: Sequence[Setting]) -> str:
    """'training', 'evaluation' or 'other'."""
    name = str(setting.path[-1]).lower()
    # DeepSpeed's train_batch_size is a total whenever a micro-batch is given.
    has_micro = any('micro' in other.key.lower() for other in among)
    if _NOT_A_STEP.search(name) or setting.value < 1 or (has_micro and name == 'train_batch_size'):
        return 'other'
    return 'evaluation' if _EVALUATION.search(setting.key.lower()) else 'training'


def find_forgotten(
    settings: Sequence[Setting], trains_on: int | None
) -> tuple[Setting | None, list[Setting]]:
    """The smallest training batch, and the settings that should have followed it down.

    `trains_on` is the batch that an OpenMMLab config really uses. Whatever smaller value such a
    config also holds is being ignored, however small the difference.
    """
    training = [each for each in settings if role(each, settings) == 'training']
    if trains_on is not None:
        training = [each for each in training if each.path[0] not in ('model', 'custom_hooks')]
    if not training:
        return None, []
    cut = min(training, key=lambda each: each.value)
    if trains_on is None:
        forgotten = [each for each in training if each.value >= TRAINING_RATIO * cut.value]
    else:
        read = [each for each in training if each.path[0] in _LOADER_KEYS]
        forgotten = [each for each in read if cut.value < each.value and trains_on <= each.value]
        if trains_on == cut.value:  # then only a sampler's own batch can still matter
            forgotten = [each for each in forgotten if 'sampler' in each.path]
    return cut, forgotten + [
        each
        for each in settings
        if role(each, settings) == 'evaluation' and each.value >= EVALUATION_RATIO * cut.value
    ]
