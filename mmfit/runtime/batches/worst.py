"""Put the extreme samples together into the batches that need the most memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Sequence

from mmfit.config.pipelines import result_cap
from mmfit.core.job import DataFacts, Generation, Phase
from mmfit.core.tree import lookup, type_name, walk
from mmfit.runtime.batches.annotations import populate
from mmfit.runtime.batches.collating import collate
from mmfit.runtime.batches.extremes import Candidate, Extremes, extremes_of
from mmfit.runtime.batches.loaders import groups_by_aspect, loader_config, mixes_leftovers, stages
from mmfit.runtime.batches.plans import Plan, input_pixels, plan_batches, undominated
from mmfit.runtime.batches.samples import copies, image_shape, parts, sample_bytes
from mmfit.runtime.batches.task import Task, read_task

LEFTOVERS = (
    'AspectRatioBatchSampler can mix portrait and landscape images in the last batch of an epoch, '
    'with up to {ratio:.1f} times the pixels. Required memory allows for that.'
)
UNFILLED = (
    'The training pipeline packs its objects in fields that mmfit does not know, so memory that '
    'grows with their number may be underestimated.'
)


@dataclass(frozen=True)
class WorstBatch:
    data: Any  # what the data loader would yield, on the CPU
    sample_bytes: int  # of one sample of the largest size; not the most crowded one
    varying: bool  # whether the input's shape differs between iterations
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    leftover_ratio: float = 1.0  # pixels of an epoch's last batch over those of this one
    shape: tuple[int, int] = (0, 0)  # height and width that the samples pad each other to
    objects: tuple[int, ...] = ()  # in each sample
    original: tuple[int, int] = (0, 0)  # width and height of the largest file


def worst_batches(
    cfg: Any, package: str, generation: Generation, phase: Phase, facts: DataFacts, batch_size: int
) -> list[WorstBatch]:
    """The worst batch of a phase; several where none is worst in every respect."""
    tree = {key: cfg[key] for key in cfg}
    task = read_task(tree.get('model'), package, generation, phase, facts.objects)
    grouped = groups_by_aspect(tree, task)
    pads = _pads_samples(tree, task)
    plans: list[Plan] = []
    searched: list[Extremes] = []
    for shares in stages(tree, task, batch_size):
        found = [[extremes_of(f, task, facts, grouped) for f in share.feeds] for share in shares]
        searched += [extremes for some in found for extremes in some]
        for group in found[0][0].groups:
            pools = [[c for extremes in some for c in extremes.groups[group]] for some in found]
            plans += plan_batches([share.count for share in shares], pools, task, pads)
    plans = undominated(plans, task)
    assumptions = [note for extremes in searched for note in extremes.assumptions]
    if task.mask_per_class and phase == 'train':
        remedy = ' (set --objects)' if package == 'mmseg' else ''
        assumptions.append(f'An image shows at most {len(task.map_labels)} classes{remedy}.')
    leftover = 1.0
    if grouped and mixes_leftovers(tree, task, batch_size):
        leftover = _leftover_ratio(plans[0], searched, task)
    if leftover > 1.1:
        assumptions.append(LEFTOVERS.format(ratio=leftover))
    warnings = [note for extremes in searched for note in extremes.warnings]
    varying = _varies(tree, searched, task)
    common = WorstBatch(None, 0, varying, _unique(assumptions), _unique(warnings), leftover)
    return [_make(plan, tree, task, facts, common) for plan in plans]


def _unique(lines: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(lines))


def _candidates(searched: Sequence[Extremes]) -> list[Candidate]:
    return [c for extremes in searched for pool in extremes.groups.values() for c in pool]


def _leftover_ratio(plan: Plan, searched: Sequence[Extremes], task: Task) -> float:
    (mixed,) = plan_batches([len(plan.members)], [_candidates(searched)], task, pads=True)
    return max(1.0, input_pixels(mixed.members, task) / input_pixels(plan.members, task))


def _pads_samples(cfg: Any, task: Task) -> bool:
    """Whether samples of different sizes can share a batch."""
    if task.package == 'mmseg':
        return task.phase == 'train' and not lookup(cfg, 'model', 'data_preprocessor', 'size')
    return not task.classifies


def _varies(cfg: Any, searched: Sequence[Extremes], task: Task) -> bool:
    model = cfg.get('model')
    if task.phase == 'train':
        names = {type_name(node) for _, node in walk(model)}
        if 'BatchSyncRandomResize' in names or (task.legacy and 'YOLOX' in names):
            return True
        if 'BatchFixedSizePad' in names or lookup(model, 'data_preprocessor', 'size'):
            return False
    return len({candidate.shape for candidate in _candidates(searched)}) > 1


def _ordinary_share(facts: DataFacts) -> float:
    """How crowded the other files in a batch, or in a mosaic, are beside the most crowded one.

    A batch made only of the one most crowded image never occurs. The others get three times the
    dataset's mean, and at least a quarter of the most.
    """
    if facts.objects_given or not (facts.images and facts.annotations and facts.objects):
        return 1.0
    return min(1.0, max(0.25, 3 * facts.annotations / facts.images / facts.objects))


def _make(plan: Plan, cfg: Any, task: Task, facts: DataFacts, common: WorstBatch) -> WorstBatch:
    share, own = _ordinary_share(facts), min(plan.crowd, facts.objects)
    ordinary = math.ceil(plan.crowd * share)
    wanted = [(member, ordinary) for member in plan.members]
    wanted[0] = (plan.members[0], own + math.ceil((plan.crowd - own) * share))
    made, populated = {}, {}
    for key in dict.fromkeys([*wanted, (plan.members[0], ordinary)]):
        member, objects = key
        (made[key],) = copies(member.extremes.sample(member), 1)
        populated[key] = bool(objects) and populate(made[key], objects, task)
        if task.enlarges_results and all(m.source != plan.original for m in plan.members):
            _claim_original(made[key], plan.original)
    spare = {key: copies(made[key], wanted.count(key)) for key in made}
    data = collate([spare[key].pop() for key in wanted], loader_config(cfg, task), task)
    cap = result_cap(cfg)
    if cap and task.enlarges_results and not task.legacy:
        from mmfit.runtime.capped_results import capped_batch

        data = capped_batch(data, cap)  # what that hook gives the model
    shapes = [image_shape(sample) for sample in made.values()]
    unfilled = task.phase == 'train' and plan.crowd and not any(populated.values())
    return replace(
        common,
        data=data,
        sample_bytes=sample_bytes(made[plan.members[0], ordinary]),
        warnings=(*common.warnings, UNFILLED) if unfilled else common.warnings,
        shape=(max(height for height, _ in shapes), max(width for _, width in shapes)),
        objects=tuple(key[1] * populated[key] for key in wanted),
        original=plan.original,
    )


def _claim_original(sample: Any, size: tuple[int, int]) -> None:
    for part in parts(sample):
        if isinstance(part, dict) and 'ori_shape' in part:
            part['ori_shape'] = (size[1], size[0], *part['ori_shape'][2:])
        elif hasattr(part, 'metainfo') and 'ori_shape' in part:
            part.set_metainfo({'ori_shape': (size[1], size[0])})
