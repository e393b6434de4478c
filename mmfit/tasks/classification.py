"""One label, or a set of them, for a whole image."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from mmfit.core.tree import Tree, lookup, type_name, walk
from mmfit.tasks.base import Example, Labels, Task, declared_counts


class Classification(Task):
    crops_to_one_size = True
    quick_batch = 8192
    neutral_transforms = ('AutoAugment', 'RandAugment')
    renamed_transforms = {'PackClsInputs': 'PackInputs'}

    def for_config(self, tree: Tree) -> Task:
        steps = {type_name(node) for _, node in walk(tree.get('train_dataloader'))}
        return MULTI_VIEW if 'MultiView' in steps else self

    def labels(self, model: Tree, objects: int) -> Labels:
        head = type_name(lookup(model, 'head'))
        return Labels(
            classes=max(1, min(declared_counts(model, 'num_classes'), default=1)),
            multi_label='MultiLabel' in head or 'CSRA' in head,
            subtasks=tuple(lookup(model, 'head', 'task_heads') or ()),
        )

    def engine_record(self, example: Example, class_names: Callable[[], Sequence[str]]) -> Tree:
        labels = example.labels
        label: Any = list(range(labels.classes)) if labels.multi_label else labels.classes - 1
        if labels.subtasks:
            label = dict.fromkeys(labels.subtasks, label)
        return {'img_path': example.image, 'gt_label': label, 'sample_idx': 0}

    def mmcv1_record(self, example: Example) -> Tree:
        import numpy as np

        classes, several = example.labels.classes, example.labels.multi_label
        label = np.ones(classes, np.int8) if several else np.array(classes - 1, np.int64)
        return {'img_prefix': None, 'img_info': {'filename': example.image}, 'gt_label': label}


class MultiViewLearning(Classification):
    """Self-supervised models that compare several views of each image, often across GPUs."""

    gathers_batches = True


MULTI_VIEW = MultiViewLearning()
