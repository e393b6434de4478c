"""What the model expects of its data, read from its config."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mmfit.core.job import Generation, Phase
from mmfit.core.tree import lookup, type_name, walk

IGNORED = 255
CLASSES_IN_ONE_MAP = 30  # where the dataset's facts count objects instead


@dataclass(frozen=True)
class Task:
    package: str
    generation: Generation
    phase: Phase
    classes: int  # labels of objects, or of whole images
    map_labels: tuple[int, ...]  # those in one semantic map
    channels: int  # of a file that is loaded unchanged
    mask_per_class: bool = False  # memory grows with `map_labels`, which leave some class out
    multi_label: bool = False
    subtasks: tuple[str, ...] = ()  # heads of a multi-task classifier
    batch_scale: tuple[int, ...] = ()  # the model resizes each padded training batch to fit this

    @property
    def detects(self) -> bool:
        return not self.classifies and self.package != 'mmseg'

    @property
    def classifies(self) -> bool:
        return self.package in ('mmcls', 'mmpretrain')

    @property
    def enlarges_results(self) -> bool:
        """Validation brings masks and maps to the size of the file."""
        return self.phase == 'val' and not self.classifies

    @property
    def legacy(self) -> bool:
        return self.generation == 'mmcv1'


def read_task(model: Any, package: str, generation: Generation, phase: Phase, objects: int) -> Task:
    things, stuff = _counts(model, 'num_things_classes'), _counts(model, 'num_stuff_classes')
    if package == 'mmseg':
        # Auxiliary heads can count other things, such as edges.
        classes = _counts(lookup(model, 'decode_head'), 'num_classes')
        map_classes = classes = classes or _counts(model, 'num_classes')
    else:
        classes = [n for n in things if n] or _counts(model, 'num_classes', 'rpn_', 'semantic_')
        semantic = _counts(lookup(model, 'roi_head', 'semantic_head'), 'num_classes')
        map_classes = [min(things, default=0) + min(stuff)] if stuff else semantic or classes
    resizes = [node['scale'] for _, node in walk(model) if type_name(node) == 'BatchResize']
    most = objects if package == 'mmseg' and objects else CLASSES_IN_ONE_MAP
    head = type_name(lookup(model, 'head'))
    return Task(
        package,
        generation,
        phase,
        classes=max(1, min(classes, default=1)),
        map_labels=_spread(min(map_classes, default=1), most),
        mask_per_class=bool(_counts(model, 'num_queries'))
        and min(map_classes, default=0) > most
        and (package == 'mmseg' or any(stuff)),
        channels=_channels(model),
        multi_label='MultiLabel' in head or 'CSRA' in head,
        subtasks=tuple(lookup(model, 'head', 'task_heads') or ()),
        batch_scale=tuple(resizes[-1]) if resizes and phase == 'train' else (),
    )


def _spread(classes: int, most: int) -> tuple[int, ...]:
    labels = [label for label in range(max(1, classes)) if label != IGNORED]
    count = min(most, len(labels))
    return tuple(labels[index * len(labels) // count] for index in range(count))


def _counts(model: Any, key: str, *skipped: str) -> list[int]:
    return [
        node[key]
        for path, node in walk(model)
        if isinstance(node.get(key), int)
        and not any(str(part).startswith(skipped) for part in path)
    ]


def _channels(model: Any) -> int:
    mean = lookup(model, 'data_preprocessor', 'mean')
    declared = [lookup(model, 'backbone', key) for key in ('in_channels', 'in_chans')]
    declared.append(len(mean) if isinstance(mean, (list, tuple)) and len(mean) > 1 else None)
    return next((count for count in declared if isinstance(count, int)), 3)
