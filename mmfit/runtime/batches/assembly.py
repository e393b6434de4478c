"""Put the extreme samples together as the config's loader would, into the costliest batches."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations
from typing import Any, List, Sequence, Tuple

from mmfit.config import Dialect
from mmfit.config.pipelines import Route, routes, switch_pipelines
from mmfit.core.job import DataFacts, Phase
from mmfit.core.results import Unfollowed
from mmfit.core.tree import Tree, lookup, type_name, walk
from mmfit.data.surveyed import Surveyed
from mmfit.runtime.batches.datasets import Source, SyntheticDataset, synthetic_dataset
from mmfit.runtime.batches.frameworks import PhaseData
from mmfit.runtime.batches.object_counts import describe_odds, plausible_others
from mmfit.runtime.batches.pipeline_search import State
from mmfit.runtime.batches.random_draws import Progress
from mmfit.runtime.capped_results import capped_batch
from mmfit.tasks.base import Size
from mmfit.tasks.samples import copies, parts, sample_bytes

# The keys of a dataset that change what its pipeline is given.
FILE_KEYS = ('type', 'img_suffix', 'seg_map_suffix', 'proposal_file', 'batch_shapes_cfg')
PROMPT_KEYS = ('return_classes', 'caption_prompt', 'metainfo', 'dataset_info', 'data_cfg')
YOLOX_SKIPPED = ('Mosaic', 'RandomAffine', 'MixUp')
CONVERTERS = ('KeypointConverter', 'SingleHandConverter')
RESAMPLING_WRAPPERS = ('RepeatDataset', 'ClassBalancedDataset')
TYPICAL_DRAWS = 15
UNFILLED = (
    'The training pipeline packs its objects in fields that mmfit does not know, so memory that '
    'grows with their number may be underestimated.'
)

Share = Tuple[int, List[Source]]  # so many samples of each batch are drawn from these


@dataclass(frozen=True)
class WorstBatch:
    data: Any  # what the data loader would yield, on the CPU
    sample_bytes: int  # of one sample of the largest size; not the most crowded one
    varying: bool  # whether the input's shape, or that of the results, differs between iterations
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    objects: tuple[int, ...] = ()  # in each sample
    has_objects: bool = False  # whose number bears on the step's memory
    is_last: bool = False  # of an epoch, where wide and tall images meet
    unfollowed: tuple[Unfollowed, ...] = ()
    surveyed: Surveyed | None = None  # where it is made of real samples
    # For a synthetic batch beside real ones: the doubts that are left if the model refuses it.
    if_refused: tuple[Unfollowed, ...] | None = None
    may_overstate: bool = False  # such a batch leaves out what the dataset does itself
    files: tuple[tuple[str, ...], str] | None = None  # a dataset's that were tried, and their stamp


@dataclass(frozen=True)
class Selection:
    """The members of a batch, before their samples are made."""

    members: Sequence[State]
    objects: int  # in a sample made only of the most crowded file
    original: Size  # of the largest file


def synthetic_batches(
    dialect: Dialect,
    data: PhaseData,
    facts: DataFacts,
    batch_size: int,
    progress: Progress | None,
    last_batch: int,
) -> list[WorstBatch]:
    """See `worst_batches`."""
    if data.typical:
        return [_typical_batch(dialect, data, facts, batch_size, progress)]
    model, phase, lucky = dialect.tree.get('model') or {}, data.phase, data.lucky
    grouped = phase == 'train' and data.task.groups_by_aspect and dialect.groups_by_aspect()
    grouped = grouped and not lucky  # nothing is padded, so the groups need no search each
    pads = data.task.pads_samples(model, phase) and not lucky
    selections: list[Selection] = []
    datasets: list[SyntheticDataset] = []
    for shares in _stages(dialect, data, batch_size):
        found = [
            [synthetic_dataset(s, data, facts, grouped, progress) for s in some]
            for _, some in shares
        ]
        datasets += [dataset for some in found for dataset in some]
        for group in found[0][0].groups:
            pools = [[c for dataset in some for c in dataset.groups[group]] for some in found]
            if lucky and data.task.counts_objects and facts.objects > facts.mild_objects:
                pools = [_of_mildest_file(pool) for pool in pools]
            selections += _select([count for count, _ in shares], pools, data, pads)
    selections = _undominated(selections, data)
    owners = {c: dataset for dataset in datasets for pool in dataset.groups.values() for c in pool}
    assumptions = [note for dataset in datasets for note in dataset.assumptions]
    if data.labels.assumption and phase == 'train':
        assumptions.append(data.labels.assumption)
    warnings = tuple(dict.fromkeys(note for dataset in datasets for note in dataset.warnings))
    files_differ = data.enlarges_results and len(facts.image_sizes) > 1
    varying = files_differ or _varies(dialect, list(owners), data)
    has_objects = phase == 'train' and (data.task.counts_objects or data.labels.mask_per_class)
    said = tuple(dict.fromkeys(assumptions))
    common = WorstBatch(None, 0, varying, said, warnings, has_objects=has_objects)

    batches = []
    for chosen in selections:
        others, odds = (facts.mild_objects, ()) if lucky else _others(chosen, dialect, data, facts)
        batch = _make(chosen, others, owners, dialect, data, facts, common)
        batches.append(replace(batch, assumptions=(*batch.assumptions, *odds)))
    if grouped and last_batch:
        usual, mixed = selections[0], _largest(list(owners), last_batch, data, pads=True)
        pixels = [len(each) * _input_pixels(each, data) for each in (mixed, usual.members)]
        if pixels[0] > pixels[1]:
            # It comes once an epoch, so it is not the run's most crowded batch as well.
            others = math.ceil(facts.mean_objects or _others(usual, dialect, data, facts)[0])
            last = _make(
                replace(usual, members=mixed), others, owners, dialect, data, facts, common
            )
            batches.append(replace(last, is_last=True))
    return batches


def _typical_batch(
    dialect: Dialect, data: PhaseData, facts: DataFacts, size: int, progress: Progress | None
) -> WorstBatch:
    """Of the run's first stage. Median samples, and the largest that such a batch can expect."""
    pads = data.task.pads_samples(dialect.tree.get('model') or {}, data.phase)
    members: list[State] = []
    owners: dict[State, SyntheticDataset] = {}
    for count, (source, *_) in _stages(dialect, data, size)[0]:
        dataset = synthetic_dataset(source, data, facts, False, progress)
        drawn = dataset.drawn(TYPICAL_DRAWS) or next(iter(dataset.groups.values()))
        owners.update(dict.fromkeys(drawn, dataset))
        median = drawn[len(drawn) // 2]
        largest = drawn[len(drawn) * count // (count + 1)] if pads else median
        members += [largest, *[median] * (count - 1)]
    objects = round(sum(state.objects for state in owners) / len(owners))
    chosen = Selection(members, objects, members[0].file_size)
    return _make(chosen, facts.objects, owners, dialect, data, facts, WorstBatch(None, 0, True))


def _stages(dialect: Dialect, data: PhaseData, batch_size: int) -> list[list[Share]]:
    """The make-up of a batch in each stage of the run. Hooks can switch the pipeline late."""
    tree, root = dialect.tree, dialect.dataset_root(data.phase)
    found = [route for route in routes(tree, root) if route.pipelines]
    found = found or [route for route in routes(tree, root, every_part=True) if route.pipelines]
    sources = {route: _source(tree, route, data, batch_size) for route in found}
    first = _shares(dialect, data.phase, batch_size, sources)
    if data.phase != 'train':
        return [first]
    later = [
        [Source(s.settings, (*s.pipelines[:-1], lookup(tree, *path))) for s in sources.values()]
        for path in switch_pipelines(tree)
    ]
    for _, hook in dialect.hooks():
        if type_name(hook) == 'YOLOXModeSwitchHook' and 'new_train_pipeline' not in hook:
            skipped = hook.get('skip_type_keys', YOLOX_SKIPPED)
            later.append([_without(source, skipped) for source in sources.values()])
    return [first, *([(batch_size, _distinct(some))] for some in later)]


def _source(tree: Tree, route: Route, data: PhaseData, batch_size: int) -> Source:
    pipelines = tuple(data.batched(lookup(tree, *path), batch_size) for path in route.pipelines)
    skipped = lookup(tree, *route.pipelines[-1][:-1], 'skip_type_keys') or ()
    dataset = route.pipelines[-1][:-1]
    if type_name(lookup(tree, *dataset)) == 'CombinedDataset':
        # It describes its samples itself, as they are once its parts have converted them.
        kept = ([s for s in each if type_name(s) not in CONVERTERS] for each in pipelines)
        pipelines = tuple(filter(None, kept))
    else:
        dataset = route.dataset
    settings = {key: lookup(tree, *dataset, key) for key in FILE_KEYS + PROMPT_KEYS}
    return _without(Source(settings, pipelines), skipped)


def _without(source: Source, skipped: Sequence[str]) -> Source:
    outer = [step for step in source.pipelines[-1] if type_name(step) not in skipped]
    return Source(source.settings, (*source.pipelines[:-1], outer))


def _distinct(sources: Sequence[Source]) -> list[Source]:
    return list({repr(source): source for source in sources}.values())


def _shares(dialect: Dialect, phase: Phase, size: int, sources: dict[Route, Source]) -> list[Share]:
    ratios = lookup(dialect.loader(phase), 'sampler', 'source_ratio')
    root = (*dialect.dataset_root(phase), 'datasets')
    if not ratios or len(ratios) != len(lookup(dialect.tree, *root) or ()):
        return [(size, _distinct(list(sources.values())))]
    counts = [int(size * ratio / sum(ratios)) for ratio in ratios]
    counts[0] = size - sum(counts[1:])
    return [
        (count, _distinct([sources[route] for route in routes(dialect.tree, (*root, index))]))
        for index, count in enumerate(counts)
        if count
    ]


def _select(
    counts: Sequence[int], pools: Sequence[Sequence[State]], data: PhaseData, pads: bool
) -> list[Selection]:
    """Each pool gives its count of samples. `pads` says that different sizes can share a batch."""
    everything = [candidate for pool in pools for candidate in pool]
    objects = max(candidate.objects for candidate in everything)
    members = [c for count, pool in zip(counts, pools) for c in _largest(pool, count, data, pads)]
    by_input = Selection(members, objects, max(members, key=lambda c: c.file_area).file_size)
    if not data.enlarges_results:
        return [by_input]
    huge = max(everything, key=lambda c: (c.file_area, c.area))
    if huge.file_area <= min(member.area for member in members):
        # Enlarging costs less than the input here, so one batch is given both extremes.
        return [Selection(members, objects, huge.file_size)]
    of_huge = [huge] * len(members)
    if pads and len(members) > 1:
        of_huge[-1] = max(everything, key=lambda other: math.prod(_padded([huge, other])))
    if pads and len(members) > 2:
        of_huge[-2:] = members[:2]
    return [Selection(of_huge, objects, huge.file_size), by_input]


def _largest(pool: Sequence[State], count: int, data: PhaseData, pads: bool) -> list[State]:
    """Two samples are enough to set both the height and the width."""
    ranked = sorted(pool, key=lambda c: (c.area, c.objects, c.file_area), reverse=True)
    choices = [*combinations(ranked, 1), *(combinations(ranked, 2) if pads and count > 1 else ())]
    best = max(choices, key=lambda members: _input_pixels(members, data))
    return [*best, *[best[0]] * (count - len(best))]


def _of_mildest_file(pool: Sequence[State]) -> list[State]:
    by_file = [[c for c in pool if c.file_size == size] for size in {c.file_size for c in pool}]
    return min(by_file, key=lambda some: (max(c.area for c in some), some[0].file_size))


def _undominated(selections: Sequence[Selection], data: PhaseData) -> list[Selection]:
    """Leave out each selection that another matches in pixels, objects and file size."""

    def costs(chosen: Selection) -> tuple[float, ...]:
        original = math.prod(chosen.original) * data.enlarges_results
        return _input_pixels(chosen.members, data), chosen.objects, original

    kept: list[Selection] = []
    for chosen in sorted(selections, key=costs, reverse=True):
        if not any(all(a >= b for a, b in zip(costs(other), costs(chosen))) for other in kept):
            kept.append(chosen)
    return kept


def _input_pixels(members: Sequence[State], data: PhaseData) -> float:
    """Of each image as the network gets it."""
    shape = _padded(members)
    if not data.batch_scale:
        return math.prod(shape)
    factor = min(min(data.batch_scale) / min(shape), max(data.batch_scale) / max(shape))
    return math.prod(shape) * factor**2


def _padded(members: Sequence[State]) -> tuple[int, int]:
    return max(c.shape[0] for c in members), max(c.shape[1] for c in members)


def draws_input_size(dialect: Dialect) -> bool:
    """Whether the model itself resizes training batches at random."""
    nodes = [node for _, node in walk(dialect.tree.get('model'))]
    return any('random_size_range' in it or type_name(it) == dialect.random_resizer for it in nodes)


def _varies(dialect: Dialect, candidates: Sequence[State], data: PhaseData) -> bool:
    if data.phase == 'train':
        model = dialect.tree.get('model')
        names = {type_name(node) for _, node in walk(model)}
        if draws_input_size(dialect):
            return True
        if 'BatchFixedSizePad' in names or lookup(model, 'data_preprocessor', 'size'):
            return False
    return len({candidate.shape for candidate in candidates}) > 1


def _others(
    chosen: Selection, dialect: Dialect, data: PhaseData, facts: DataFacts
) -> tuple[int, tuple[str, ...]]:
    """The objects in each file but the most crowded, mosaic partners included, and their odds."""
    if not (chosen.objects and facts.objects) or (data.phase == 'train' and not dialect.shuffles()):
        return facts.objects, ()
    size, mixed = len(chosen.members), math.ceil(chosen.objects / facts.objects)
    wrappers = {type_name(node) for _, node in walk(dialect.loader(data.phase))}
    distinct = mixed == 1 and wrappers.isdisjoint(RESAMPLING_WRAPPERS)
    others = plausible_others(facts, size, size * mixed, distinct)
    said = data.phase == 'train' and others < facts.objects
    return others, (describe_odds(facts, others),) * said


def _make(
    chosen: Selection,
    others: int,
    owners: dict[State, SyntheticDataset],
    dialect: Dialect,
    data: PhaseData,
    facts: DataFacts,
    common: WorstBatch,
) -> WorstBatch:
    share, own = Fraction(max(others, 1), max(facts.objects, 1)), min(chosen.objects, facts.objects)
    ordinary = math.ceil(chosen.objects * share)
    wanted = [(member, ordinary) for member in chosen.members]
    wanted[0] = (chosen.members[0], own + math.ceil((chosen.objects - own) * share))
    made, filled = {}, {}
    for key in dict.fromkeys([*wanted, (chosen.members[0], ordinary)]):
        member, objects = key
        (made[key],) = copies(owners[member].sample(member), 1)
        found = objects and data.task.fill_objects(made[key], objects, data.labels, data.phase)
        filled[key] = objects if found else 0
        if data.enlarges_results and all(m.file_size != chosen.original for m in chosen.members):
            _set_file_size(made[key], chosen.original)
    spare = {key: copies(made[key], wanted.count(key)) for key in made}
    samples = [spare[key].pop() for key in wanted]
    if data.lucky and data.enlarges_results:
        for sample in samples[1:]:
            _set_file_size(sample, min(facts.image_sizes, key=math.prod))
    batch = data.collate(samples, dialect.loader(data.phase))
    cap = dialect.result_cap()
    if cap and data.enlarges_results:
        batch = capped_batch(batch, cap)  # what ValCapHook gives the model
    unfilled = data.phase == 'train' and chosen.objects and not any(filled.values())
    return replace(
        common,
        data=batch,
        sample_bytes=sample_bytes(made[chosen.members[0], ordinary]),
        warnings=(*common.warnings, UNFILLED) if unfilled else common.warnings,
        objects=tuple(filled[key] for key in wanted),
    )


def _set_file_size(sample: Tree, size: Size) -> None:
    for part in parts(sample):
        if isinstance(part, dict) and 'ori_shape' in part:
            part['ori_shape'] = (size[1], size[0], *part['ori_shape'][2:])
        elif hasattr(part, 'metainfo') and 'ori_shape' in part:
            part.set_metainfo({'ori_shape': (size[1], size[0])})
