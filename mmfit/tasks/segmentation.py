"""A class for each pixel. The "objects" of an image are the classes in its label map."""

from __future__ import annotations

from mmfit.core.tree import Tree, walk
from mmfit.tasks.base import Task


class Segmentation(Task):
    assumed_objects = 20
    enlarges_results = True

    def full_size_planes(self, model: Tree) -> int:
        counts = [node.get('num_classes') for _, node in walk(model)]
        return max((count for count in counts if isinstance(count, int)), default=0)
