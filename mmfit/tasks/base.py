"""What the rest of mmfit may ask about a task."""

from __future__ import annotations

from mmfit.core.tree import Tree


class Task:
    # "Objects" are whatever one image's ground truth has several of.
    assumed_objects = 1  # in one image, where the dataset is not on disk
    counts_objects = False  # annotation files say how many each image has
    enlarges_results = False  # validation brings masks or maps to the size of the image file
    crops_to_one_size = False  # so the sizes of the files bear only on host RAM
    # Host RAM, fitted to tools/benchmarks/host_memory.py.
    samples_per_page = 12.0  # that have a Python object on one page of an unpacked dataset
    evaluation_bytes_per_image = 0

    def full_size_planes(self, model: Tree) -> int:
        """How many float planes of the file's size the stock heads make for one image."""
        return 0
