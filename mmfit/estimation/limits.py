"""The largest jobs that mmfit traces. They lie above real use, and keep an estimate affordable."""

from __future__ import annotations

from typing import Callable, Iterable

from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError, ModelError
from mmfit.core.job import PHASE_NAMES, Card, DataFacts, LoadedConfig, Phase, Workload
from mmfit.core.units import format_mib
from mmfit.estimation.cards import all_cards
from mmfit.packages import package_of

SQUARE_SIDE = 10_000  # a file of any shape may have as many pixels as this square
MOST_OBJECTS = 10_000
# A batch is traced up to this many times the largest card, so that `fit` can still shrink it.
MOST_CARDS = 4

_PIXELS = f'mmfit traces files of up to {SQUARE_SIDE}x{SQUARE_SIDE} pixels, or that area'
_OBJECTS = f'mmfit traces up to {MOST_OBJECTS} objects an image'


def check_workload(workload: Workload) -> None:
    if workload.image_size and _too_large([workload.image_size]):
        raise MMFitError(
            f'--image-size {workload.image_size_word} is beyond the limit: {_PIXELS}.',
            'Give the size of the images as the pipeline reads them, after any tiling.',
        )
    if (workload.objects or 0) > MOST_OBJECTS:
        raise MMFitError(
            f'--objects {workload.objects} is beyond the limit: {_OBJECTS}.',
            'Give the most objects in one image, not in the whole dataset.',
        )


def check_data(facts: DataFacts, phase: Phase) -> None:
    """For figures that a dataset or a header gave."""
    data = f'The {PHASE_NAMES[phase]} data'
    for width, height in _too_large(facts.image_sizes):
        raise MMFitError(
            f'{data} has a {width}x{height} image, which is beyond the limit: {_PIXELS}.',
            f'Cut such files into tiles, or pass --image-size {SQUARE_SIDE}x{SQUARE_SIDE} or less '
            'for an estimate that leaves them out.',
        )
    if facts.objects > MOST_OBJECTS:
        raise MMFitError(
            f'{data} has an image with {facts.objects} objects, which is beyond the limit: '
            f'{_OBJECTS}.',
            f'Cut such files into tiles, or pass --objects {MOST_OBJECTS} or less for an estimate '
            'that leaves them out.',
        )


def check_batch(
    config: LoadedConfig,
    phase: Phase,
    card: Card | None,
    allocated_mib: Callable[[LoadedConfig], int],
) -> None:
    """Refuse a batch that is slow to trace, where two small ones show that no card comes near.

    The peak is the highest of sums that each grow in step with the batch, so a straight line
    through two small batches falls short of it, but for rounding and workspaces.
    """
    dialect = dialect_for(config)
    settings = dialect_for(dialect.tested(tta=False) if phase == 'test' else config).settings()
    batch = settings.train_batch if phase == 'train' else settings.val_batch or 1
    quick = package_of(config).task.quick_batch
    if batch <= quick:
        return
    resized = dialect.batch if phase == 'train' else lambda size: dialect.val_batch(size, phase)
    few, more = quick // 16, quick // 8
    try:
        low, high = (allocated_mib(config.edited(resized(size))) for size in (few, more))
    except ModelError:  # it may need its larger batch; if not, its own trace says what is wrong
        return
    per_sample = (high - low) / (more - few)
    need = low + per_sample * (batch - few)
    largest = max(each.memory_mib for each in (*all_cards(), card) if each)
    if per_sample > 0 and need > MOST_CARDS * largest:
        filling = max(1, few + int((largest - low) / per_sample))
        options = ' '.join(
            f'{".".join(map(str, edit.path))}={edit.value}'.replace(' ', '')
            for edit in resized(filling)
        )
        raise MMFitError(
            f'A {PHASE_NAMES[phase]} batch of {batch} per GPU needs about {format_mib(need)}, '
            f'which is beyond the limit: mmfit traces up to {MOST_CARDS} times the largest card, '
            f'of {format_mib(largest)}.',
            f'Set a smaller batch per GPU, as in --cfg-options {options}.',
        )


def _too_large(sizes: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(width, height) for width, height in sizes if width * height > SQUARE_SIDE**2]
