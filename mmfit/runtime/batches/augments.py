"""Pin the randomness that lives in a model, rather than in its pipeline, to its worst."""

from __future__ import annotations

import math
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator
from unittest import mock

# Mixup makes two more copies of the batch; the others paste a patch into it.
COSTLIEST_FIRST = ('Mixup', 'BatchMixupLayer')


@contextmanager
def largest_augments(model: Any, typical: bool = False) -> Iterator[None]:
    """Every training step takes its costliest mix, and its largest or else its `typical` size."""
    with ExitStack() as undo:
        for module in model.modules():
            if hasattr(module, '_random_size_range'):
                _pin_size(module, undo, typical)
            mixer = getattr(module, 'batch_augments', None) or getattr(module, 'augments', None)
            if isinstance(getattr(mixer, 'augments', None), list):
                _pin_mix(mixer, undo)
        yield


def _pin_size(module: Any, undo: ExitStack, typical: bool) -> None:
    """mmdet 3's BatchSyncRandomResize and mmdet 2's YOLOX draw a new size every few steps."""
    steps = sum(module._random_size_range) // 2 if typical else max(module._random_size_range)
    unit = getattr(module, '_size_divisor', None) or module._size_multiplier

    def largest(height: int, width: int) -> tuple[int, int]:
        drawn = (unit * steps, unit * int(width / height * steps))
        # The first steps run at the pipeline's own size, which can be the larger one.
        return drawn if typical else max(drawn, (height, width), key=math.prod)

    if hasattr(module, '_get_random_size_and_interp'):  # PP-YOLOE's, which only makes squares
        drawn = ((unit * steps, unit * steps), module.interp_mode or 'bilinear')
        undo.enter_context(mock.patch.object(module, '_input_size', drawn[0]))
        undo.enter_context(mock.patch.object(module, '_get_random_size_and_interp', lambda: drawn))
        return
    if hasattr(module, '_default_input_size'):
        size = largest(*module._default_input_size)
        undo.enter_context(mock.patch.object(module, '_input_size', size))
        undo.enter_context(mock.patch.object(module, '_random_resize', lambda *a, **k: size))
        return

    def before(module: Any, inputs: Any) -> None:
        module._input_size = largest(*inputs[0].shape[-2:])

    undo.enter_context(mock.patch.object(module, '_input_size', None))
    undo.enter_context(mock.patch.object(module, '_get_random_size', lambda *a, **k: None))
    undo.callback(module.register_forward_pre_hook(before).remove)


def _pin_mix(mixer: Any, undo: ExitStack) -> None:
    attribute = 'augment_probs' if hasattr(mixer, 'augment_probs') else 'probs'
    chances = getattr(mixer, attribute, None) or [1] * len(mixer.augments)
    names = [type(augment).__name__ for augment in mixer.augments]
    possible = [i for i, chance in enumerate(chances) if chance > 0]
    chosen = max(
        possible,
        key=lambda i: (names[i] in COSTLIEST_FIRST, names[i] not in ('NoneType', 'Identity')),
    )
    certain = [float(index == chosen) for index in range(len(names))]
    undo.enter_context(mock.patch.object(mixer, attribute, certain))
