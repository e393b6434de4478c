"""Validate at a smaller size: the network's input, and the results before they are enlarged."""

from __future__ import annotations

import math
from typing import Any

from mmfit.config import dialect_for
from mmfit.config.dialects.base import CAP_HOOK
from mmfit.core.job import PHASE_NAMES
from mmfit.core.results import Change
from mmfit.core.tree import Edit, KeyPath, lookup, type_name, walk
from mmfit.levers import sizes
from mmfit.levers.base import Lever, Option, Situation, Unavailable, needs_mmfit

HOOK_MODULE = 'mmfit.hooks.val_cap'
NOTABLE_SHARE = 0.1  # of the card; a smaller enlargement is not worth depending on mmfit for
RESULT_STEP = 1.5  # between one cap on the results and the next
NEEDS_MMFIT = needs_mmfit(HOOK_MODULE)
LEGACY_LIMIT = (
    'Validation enlarges its results to the size of the files, which no key of this generation '
    'bounds. If that is what overflows, shrink or tile the validation images and their labels.'
)


def options(situation: Situation) -> list[Option]:
    phase = situation.estimator.workload.evaluated
    before = situation.before.phases.get(phase)
    if before is None:
        raise Unavailable('The config has no validation.')
    config = situation.config
    largest = max(situation.estimator.data(config, phase).image_sizes, key=math.prod)
    enlarges = _enlargement_matters(situation, largest)
    capping = enlarges and dialect_for(config).caps_results
    # Results finer than the input's pixels hold no more detail.
    input_edge = math.sqrt(math.prod(before.input_shape[-2:]) / math.prod(largest)) * max(largest)
    current = min(max(largest), dialect_for(config).result_cap() or max(largest))

    found = []
    if capping:
        for edge in _result_edges(current, _rounded(input_edge)):
            found.append(_option(_cap_results(situation, edge), '', edge, ()))
    warnings = (LEGACY_LIMIT,) if enlarges and not capping else ()
    for factor, edits, size in _smaller_inputs(situation):
        inputs = f'{"validate and " * (phase == "val")}test at {size}'
        edge = _rounded(input_edge * factor)
        if capping and edge < current:
            found.append(_option(edits + _cap_results(situation, edge), inputs, edge, ()))
        else:
            found.append(_option(edits, inputs, None, warnings))
    if not found:
        fixed = sizes.fixed_size_backbone(config.tree)
        why = f'{fixed} is built for one input size.' if fixed else ''
        why = why or f'The {PHASE_NAMES[phase]} pipeline names no size that could be made smaller.'
        raise Unavailable(' '.join([why, *warnings]))
    return found


def _option(
    edits: tuple[Edit, ...], inputs: str, edge: int | None, warnings: tuple[str, ...]
) -> Option:
    results = f'post-process at up to {edge} pixels on the GPU, then enlarge on the CPU'
    why = '; '.join(filter(None, [inputs, results if edge else ''])) + '.'
    cost = 'metrics may drop' if inputs else 'mask edges move slightly; validation takes longer'
    change = Change('val-cap', edits, why, cost=cost)
    return Option(change, warnings, notes=(NEEDS_MMFIT,) if edge else ())


def _rounded(edge: float) -> int:
    return 32 * max(1, math.ceil(edge / 32))


def _result_edges(current: int, least: int) -> list[int]:
    edges: list[int] = []
    while least * RESULT_STEP ** len(edges) * 1.1 < current:
        edges.append(_rounded(least * RESULT_STEP ** len(edges)))
    return edges[::-1]


def _enlargement_matters(situation: Situation, largest: tuple[int, int]) -> bool:
    """Whether validation overflows, with a notable part of it at the size of the files."""
    phase, card = situation.estimator.workload.evaluated, situation.before.target.card
    if card is None or phase not in situation.before.overflows:
        return False
    step = situation.before.phases[phase]
    task = dialect_for(situation.config).package.task
    if not task.enlarges_results:
        return False
    width, height = largest
    # The trace sees any model's enlargement, but only if it is at the peak.
    traced = sum(use.mib for use in step.tensors if use.shape[-2:] == (height, width))
    traced *= step.input_shape[-2:] != (height, width)
    declared = task.full_size_planes(situation.config.tree['model']) * width * height * 4 / 2**20
    return max(traced, declared) > NOTABLE_SHARE * card.memory_mib


def _cap_results(situation: Situation, edge: int) -> tuple[Edit, ...]:
    dialect = dialect_for(situation.config)
    hook = {'type': dialect.component(HOOK_MODULE, CAP_HOOK), 'max_edge': edge}
    return (*dialect.add_import(HOOK_MODULE), *dialect.replace_hook(hook))


def _smaller_inputs(situation: Situation) -> list[tuple[float, tuple[Edit, ...], str]]:
    tree, dialect = situation.config.tree, dialect_for(situation.config)
    if sizes.fixed_size_backbone(tree):
        return []
    workload = situation.estimator.workload
    paths = dialect.pipeline_paths(workload.evaluated, workload.tta)
    old = [lookup(tree, *path) for path in paths]
    dense = dialect.caps_results and dialect.package.task.enlarges_results
    found: list[tuple[float, tuple[Edit, ...], str]] = []
    for shrink in sizes.shrinks(tree, paths):
        new = shrink.steps(old)
        size = sizes.describe(old[:1], new[:1], shrink.factor)
        if dense:
            new = [_labels_after_resize(_resizing(each, shrink.factor)) for each in new]
        values: dict[KeyPath, Any] = dict(zip(paths, new))
        padding = ('model', 'data_preprocessor', 'test_cfg', 'size')
        values[padding] = shrink.sizes(lookup(tree, *padding))
        values.update(sizes.batch_shapes(tree, paths, shrink))
        edits = sizes.changed(tree, values)
        shrunk = any(edit.path in paths[:1] for edit in edits)
        if shrunk and not (found and edits == found[-1][1]):
            found.append((shrink.factor, edits, size))
    return found


def _resizes(step: Any) -> bool:
    names = [type_name(node) for _, node in walk(step)]
    return any('Resize' in name and name != 'ResizeToMultiple' for name in names)


def _resizing(pipeline: Any, factor: float) -> list[Any]:
    """A pipeline that feeds files at their own size gets a resize after its loader."""
    steps = list(pipeline)
    plain = not any(map(_resizes, steps)) and not sizes.pixel_sizes(steps)
    if plain and type_name(steps[0]).startswith('Load'):
        steps.insert(1, {'type': 'Resize', 'scale_factor': factor, 'keep_ratio': True})
    return steps


def _labels_after_resize(steps: list[Any]) -> list[Any]:
    """Metrics compare at the size of the file, so labels must not be resized with the image."""
    last = max((index for index, step in enumerate(steps) if _resizes(step)), default=0)
    if steps[last].get('transforms'):  # a wrapper that also packs the labels
        return steps
    early = [step for step in steps[:last] if type_name(step).endswith('Annotations')]
    return [*(step for step in steps[: last + 1] if step not in early), *early, *steps[last + 1 :]]


LEVER = Lever(
    'val-cap',
    'val',
    options,
    changes_results=True,
    order=90,
    rebuilds_model=False,
    undone_by_resume=False,
    last_resort=True,
)
