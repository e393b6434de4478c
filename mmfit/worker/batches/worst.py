"""Put the extreme samples together into the batches that need the most memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Sequence

from mmfit.config.pipelines import result_cap
from mmfit.job import DataFacts, Generation, Phase
from mmfit.tree import lookup, type_name, walk
from mmfit.worker.batches.annotations import populate
from mmfit.worker.batches.collating import collate
from mmfit.worker.batches.extremes import Candidate, Extremes, extremes_of
from mmfit.worker.batches.loaders import Share, groups_by_aspect, loader_config, stages
from mmfit.worker.batches.samples import copies, image_shape, parts, sample_bytes
from mmfit.worker.batches.task import Task, read_task


@dataclass(frozen=True)
class WorstBatch:
    data: Any  # what the data loader would yield, on the CPU
    sample_bytes: int  # of one sample of the largest size; not the most crowded one
    varying: bool  # whether the input's shape differs between iterations
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    shape: tuple[int, int] = (0, 0)  # height and width that the samples pad each other to
    objects: tuple[int, ...] = ()  # in each sample
    original: tuple[int, int] = (0, 0)  # width and height of the largest file


@dataclass(frozen=True)
class _Plan:
    """A batch before its samples are made."""

    members: tuple[Candidate, ...]
    crowd: int  # objects in the first sample
    original: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int]:
        return _padded(self.members)


def worst_batches(
    cfg: Any, package: str, generation: Generation, phase: Phase, facts: DataFacts, batch_size: int
) -> list[WorstBatch]:
    """The worst batch of a phase; several where none is worst in every respect."""
    tree = {key: cfg[key] for key in cfg}
    task = read_task(tree.get('model'), package, generation, phase)
    grouped = groups_by_aspect(tree, task)
    pads = _pads_samples(tree, task)
    plans: list[_Plan] = []
    searched: list[Extremes] = []
    for shares in stages(tree, task, batch_size):
        found = [[extremes_of(f, task, facts, grouped) for f in share.feeds] for share in shares]
        searched += [extremes for some in found for extremes in some]
        for group in found[0][0].groups:
            pools = [[c for extremes in some for c in extremes.groups[group]] for some in found]
            plans += _plans(shares, pools, task, pads)
    varying = _varies(tree, searched, task)
    return [_make(plan, tree, task, facts, varying, searched) for plan in _undominated(plans, task)]


def _padded(members: Sequence[Candidate]) -> tuple[int, int]:
    return max(c.shape[0] for c in members), max(c.shape[1] for c in members)


def _pads_samples(cfg: Any, task: Task) -> bool:
    """Whether samples of different sizes can share a batch."""
    if task.package == 'mmseg':
        return task.phase == 'train' and not lookup(cfg, 'model', 'data_preprocessor', 'size')
    return not task.classifies


def _plans(
    shares: Sequence[Share], pools: Sequence[Sequence[Candidate]], task: Task, pads: bool
) -> list[_Plan]:
    everything = [candidate for pool in pools for candidate in pool]
    crowd = max(candidate.objects for candidate in everything)
    members = [
        member for share, pool in zip(shares, pools) for member in _largest(pool, share.count, pads)
    ]
    if task.phase == 'train' or task.classifies:
        return [_Plan(tuple(members), crowd, max(members, key=lambda c: c.original).source)]
    # Results are enlarged to the size of the file, so the largest file matters apart.
    huge = max(everything, key=lambda c: (c.original, c.area))
    if huge.original <= min(member.area for member in members):
        # Enlarging costs less than the input here. One batch is given both extremes.
        return [_Plan(tuple(members), crowd, huge.source)]
    of_huge = [huge] * len(members)
    if pads and len(members) > 2:
        of_huge[-2:] = members[:2]
    return [
        _Plan(tuple(of_huge), crowd, huge.source),
        _Plan(tuple(members), crowd, min(members, key=lambda c: c.original).source),
    ]


def _largest(pool: Sequence[Candidate], count: int, pads: bool) -> list[Candidate]:
    ranked = sorted(pool, key=lambda c: (c.area, c.objects, c.original), reverse=True)
    choices: list[tuple[Candidate, ...]] = [(ranked[0],)]
    if pads and count > 1:
        choices += combinations(ranked, 2)
    best = max(choices, key=lambda members: math.prod(_padded(members)))
    return [*best, *[best[0]] * (count - len(best))]


def _undominated(plans: Sequence[_Plan], task: Task) -> list[_Plan]:
    def costs(plan: _Plan) -> tuple[int, ...]:
        enlarged = task.phase == 'val' and not task.classifies
        return math.prod(plan.shape), plan.crowd, math.prod(plan.original) * enlarged

    kept: list[_Plan] = []
    for plan in sorted(plans, key=costs, reverse=True):
        if not any(all(a >= b for a, b in zip(costs(other), costs(plan))) for other in kept):
            kept.append(plan)
    return kept


def _varies(cfg: Any, searched: Sequence[Extremes], task: Task) -> bool:
    model = cfg.get('model')
    if task.phase == 'train':
        names = {type_name(node) for _, node in walk(model)}
        if 'BatchSyncRandomResize' in names or (task.legacy and 'YOLOX' in names):
            return True
        if 'BatchFixedSizePad' in names or lookup(model, 'data_preprocessor', 'size'):
            return False
    pools = [pool for extremes in searched for pool in extremes.groups.values()]
    return len({candidate.shape for pool in pools for candidate in pool}) > 1


def _ordinary_share(facts: DataFacts) -> float:
    """How crowded the other images of a batch are beside the most crowded one.

    A batch made only of the one most crowded image never occurs. The others get three times the
    dataset's mean, and at least a quarter of the most.
    """
    if not (facts.images and facts.annotations and facts.objects):
        return 1.0
    return min(1.0, max(0.25, 3 * facts.annotations / facts.images / facts.objects))


def _make(
    plan: _Plan, cfg: Any, task: Task, facts: DataFacts, varying: bool, searched: Sequence[Extremes]
) -> WorstBatch:
    ordinary = math.ceil(plan.crowd * _ordinary_share(facts))
    wanted = [(member, ordinary) for member in plan.members]
    wanted[0] = (plan.members[0], plan.crowd)
    made = {}
    for member, objects in dict.fromkeys([*wanted, (plan.members[0], ordinary)]):
        (sample,) = copies(member.extremes.sample(member), 1)
        if objects:
            populate(sample, objects, task)
        if (
            task.phase == 'val'
            and not task.classifies
            and member.original < math.prod(plan.original)
        ):
            _claim_original(sample, plan.original)
        made[member, objects] = sample
    stock = {key: copies(made[key], wanted.count(key)) for key in made}
    samples = [stock[key].pop() for key in wanted]
    shapes = [image_shape(sample) for sample in made.values()]
    assumptions = [note for extremes in searched for note in extremes.assumptions]
    warnings = [note for extremes in searched for note in extremes.warnings]
    data = collate(samples, loader_config(cfg, task), task)
    if task.phase == 'val' and result_cap(cfg):
        from mmfit.hooks.capped_results import capped_batch

        data = capped_batch(data, result_cap(cfg) or 0)  # what the model is given by that hook
    return WorstBatch(
        data,
        sample_bytes(made[plan.members[0], ordinary]),
        varying,
        tuple(dict.fromkeys(assumptions)),
        tuple(dict.fromkeys(warnings)),
        (max(h for h, _ in shapes), max(w for _, w in shapes)),
        tuple(objects for _, objects in wanted),
        plan.original,
    )


def _claim_original(sample: Any, size: tuple[int, int]) -> None:
    for part in parts(sample):
        if isinstance(part, dict) and 'ori_shape' in part:
            part['ori_shape'] = (size[1], size[0], *part['ori_shape'][2:])
        elif hasattr(part, 'metainfo') and 'ori_shape' in part:
            part.set_metainfo({'ori_shape': (size[1], size[0])})
