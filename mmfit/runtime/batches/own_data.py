"""What in a dataset's config keeps synthetic samples from standing for it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from mmfit.config.pipelines import routes
from mmfit.core.errors import ModelError
from mmfit.core.job import PHASE_NAMES, DataFacts
from mmfit.core.results import Unfollowed
from mmfit.core.tree import Tree, lookup, type_name, walk
from mmfit.packages import FRAMEWORK_MODULES, NAMES
from mmfit.runtime.batches.forwarding import only_forwards
from mmfit.runtime.batches.frameworks import PhaseData

_MAKING_SAMPLES = {
    'train': ('__getitem__', 'prepare_data', 'prepare_train_img'),
    'val': ('__getitem__', 'prepare_data', 'prepare_test_img'),
}
_FORWARDED_TO = frozenset(name for names in _MAKING_SAMPLES.values() for name in names)
# Names tell these from what a fork adds inside its copy of a package.
_STOCK_SAMPLE_MAKERS = frozenset(
    """BaseCocoStyleDataset BaseDataset BatchShapePolicyDataset
    ClassBalancedDataset CombinedDataset ConcatDataset CustomDataset Dataset ImageNet21k
    Kpt2dSviewRgbImgTopDownDataset
    KFoldDataset MultiImageMixDataset MultiTaskDataset OpenImagesChallengeDataset OpenImagesDataset
    PoseCocoDataset RepeatDataset SUN397""".split()  # noqa: SIM905
)
_STOCK_LOADERS = frozenset(
    """LoadAnnotations LoadDepthAnnotation LoadEmptyAnnotations LoadImage LoadImageFromFile
    LoadImageFromNDArray LoadPanopticAnnotations LoadProposals
    LoadTextAnnotations""".split()  # noqa: SIM905
)
PER_BATCH = ('inputs', 'activations', 'backward', 'workspace')


@dataclass(frozen=True)
class Obstacle:
    why: str  # a clause
    guess: Unfollowed | None = None  # what synthetic samples would leave out
    is_total: bool = False  # there can be no synthetic samples at all
    is_of_records: bool = False  # only the figures are missing, which size synthetic samples


def find_obstacle(dataset: Any, data: PhaseData, facts: DataFacts) -> Obstacle | None:
    if data.package.name not in NAMES:
        return Obstacle(f'mmfit has no record of {data.package.name}', is_total=True)
    found = routes(dataset, (), every_part=True)
    if not any(route.pipelines for route in found):
        _refuse_if_stock(dataset, [lookup(dataset, *route.dataset) for route in found], data)
        return Obstacle('the dataset has no pipeline', is_total=True)
    settle = 'Run mmfit where the dataset is, so that real samples are used.'
    paths = (route.dataset[:length] for route in found for length in range(len(route.dataset) + 1))
    nodes = [lookup(dataset, *path) for path in dict.fromkeys(paths)]
    wrappers = [lookup(dataset, *route.dataset) for route in routes(dataset, ())]
    leaves = [lookup(dataset, *route.dataset) for route in found]
    for node in filter(type_name, nodes):
        name, is_leaf = type_name(node), any(node is leaf for leaf in leaves)
        makes_samples = _makes_own_samples(data.dataset_class(node), data)
        if not is_leaf and (makes_samples or any(node is each for each in wrappers)):
            guess = (
                f'The wrapper {name} was not built, and may put several images into one sample. '
                f'The estimate is for one, from the largest of its pipelines. {settle}'
            )
            return Obstacle(f"{name} is a wrapper of the project's own", Unfollowed(guess))
        if makes_samples:
            guess = (
                f'{name} makes its samples itself, and the estimate follows only its pipeline. '
                + settle
            )
            unfollowed = Unfollowed(guess, may_spare=PER_BATCH)
            return Obstacle(f'{name} makes its samples itself', unfollowed)
    pipelines = [lookup(dataset, *route.pipelines[0]) for route in found if route.pipelines]
    for steps in pipelines:
        loaders = own_loaders(steps, data)
        if loaders:
            return Obstacle(f'{type_name(steps[loaders[0]])} reads the files in its own way')
    uncounted = data.task.counts_objects and facts.objects_basis == 'assumed'
    unread = facts.size_basis == 'assumed' or uncounted or facts.is_recalled
    for node in leaves if unread else ():
        if _is_own(data.dataset_class(node)):
            return Obstacle(f'only {type_name(node)} can read its annotations', is_of_records=True)
    return None


def doubts_of_synthetic(obstacle: Obstacle | None, facts: DataFacts) -> tuple[Unfollowed, ...]:
    """What is left open where they stand in for real samples that are not at hand."""
    if obstacle is None or obstacle.is_of_records:
        return ()
    if not facts.is_recalled:
        return (obstacle.guess,) if obstacle.guess else ()
    # The dataset may shrink what it reads, so they cannot disprove a fit from real ones.
    said = (
        f'The config was fitted from real samples, as {obstacle.why}. Synthetic ones of the '
        'recorded sizes stand in for them.'
    )
    return (replace(obstacle.guess or Unfollowed(said, most_mib=0), may_spare=PER_BATCH),)


def _refuse_if_stock(dataset: Any, leaves: list[Any], data: PhaseData) -> None:
    """A stock dataset leaves all loading to its pipeline, so having its files would not help."""
    kinds = [data.dataset_class(node) for node in leaves]
    is_stock = all(kind and not _makes_own_samples(kind, data) for kind in kinds)
    if leaves and is_stock and not has_own_code(dataset, data):
        raise ModelError(
            f'The {PHASE_NAMES[data.phase]} pipeline is empty, so {type_name(leaves[0])} gives the '
            'model no image.',
            'Write a pipeline for it. If the config is only for testing, pass --test.',
        )


def own_loaders(steps: Any, data: PhaseData) -> list[int]:
    """The positions of the steps that may read files in a way that mmfit does not know."""
    if not isinstance(steps, (list, tuple)):
        return []
    names = list(map(type_name, steps))
    return [
        position
        for position, name in enumerate(names)
        if ('Load' in name and name not in _STOCK_LOADERS)
        or (('Load' in name or not position) and _is_own(data.transform_class(steps[position])))
    ]


def has_own_code(dataset: Any, data: PhaseData) -> bool:
    """Whether any class in it is not the packages' own, so that real samples may differ."""
    nodes: list[Tree] = [node for _, node in walk(dataset) if type_name(node)]
    return any(_is_own(data.dataset_class(it) or data.transform_class(it)) for it in nodes)


def _is_own(kind: Any) -> bool:
    return kind is not None and kind.__module__.partition('.')[0] not in FRAMEWORK_MODULES


def _makes_own_samples(kind: Any, data: PhaseData) -> bool:
    for method in _MAKING_SAMPLES[data.phase]:
        owners = (base for base in getattr(kind, '__mro__', ()) if method in vars(base))
        makers = (it for it in owners if not only_forwards(vars(it)[method], _FORWARDED_TO))
        owner = next(makers, None)
        if owner is None or owner.__module__.startswith('torch.'):
            continue
        if _is_own(owner) or owner.__name__ not in _STOCK_SAMPLE_MAKERS:
            return True
    return False
