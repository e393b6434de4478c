"""The task of a project that has no record. Only its real samples show what they hold."""

from __future__ import annotations

from mmfit.core.job import Phase
from mmfit.core.tree import Tree
from mmfit.tasks.base import Labels, Task


class UnknownTask(Task):
    def pads_samples(self, model: Tree, phase: Phase) -> bool:
        return True

    def labels(self, model: Tree, objects: int) -> Labels:
        return Labels(classes=1)
