"""Match anchors to objects on the CPU in crowded images."""

from __future__ import annotations

from mmfit.core.results import Change
from mmfit.core.tree import Edit, KeyPath, type_name, walk
from mmfit.levers.base import AlreadyApplied, Lever, Option, Situation, Unavailable

_KEY = 'gpu_assign_thr'
_STEP = 4  # each grade leaves the GPU a quarter as many objects
_FEW_OBJECTS = 32  # below this the overlaps take little memory, and most images would move
_SLOWDOWN = 1.15  # per grade; a guess, since it depends on how many images are crowded


def options(situation: Situation) -> list[Option]:
    assigners = {
        path: node.get(_KEY, -1)
        for path, node in walk(situation.config.tree['model'], ('model',))
        if _KEY in node or type_name(node).endswith('MaxIoUAssigner')
    }
    if not assigners:
        raise Unavailable('The model has no assigner of the MaxIoU family.')
    objects = situation.estimator.data(situation.config, 'train').objects
    thresholds = [max(1, objects // _STEP)]
    while thresholds[-1] > _FEW_OBJECTS:
        thresholds.append(thresholds[-1] // _STEP)

    found: list[Option] = []
    for threshold in thresholds:
        paths = [path for path, now in assigners.items() if not 0 < now <= threshold]
        if paths:
            found.append(_option(paths, threshold, grade=len(found) + 1))
    if not found:
        raise AlreadyApplied('Crowded images are already assigned on the CPU.')
    return found


def _option(assigners: list[KeyPath], threshold: int, grade: int) -> Option:
    change = Change(
        'assign-on-cpu',
        tuple(Edit((*path, _KEY), threshold) for path in assigners),
        f'match boxes on the CPU in images with more than {threshold} objects.',
        cost='crowded images train more slowly',
    )
    return Option(change, slowdown=_SLOWDOWN**grade)


LEVER = Lever(
    'assign-on-cpu',
    'train',
    options,
    changes_results=False,
    order=60,
    depends_on=(),
    least_left=lambda peak, option: peak._replace(assignment=0),
    drawback='it slows training',
    undone_by_resume=False,
)
