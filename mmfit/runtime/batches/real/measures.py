"""What makes a packed sample costly, read from a sample of any project."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np
import torch

from mmfit.tasks.samples import is_container, parts, sample_bytes, unwrap

_OBJECT_LISTS = ('gt_bboxes', 'gt_labels')


@dataclass(frozen=True, eq=False)
class Sample:
    packed: Any
    part: int  # of a concatenated dataset
    group: int  # of those that the sampler keeps apart by their shape
    shapes: tuple[tuple[int, ...], ...]  # of each input
    objects: int
    file_sizes: frozenset[tuple[int, int]]  # width and height of each file that the sample names
    bytes: int

    @property
    def file_size(self) -> tuple[int, int]:
        return max(sorted(self.file_sizes), key=math.prod, default=(0, 0))

    @property
    def values(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def height(self) -> int:
        return max((shape[-2] for shape in self.shapes if len(shape) > 1), default=1)

    @property
    def width(self) -> int:
        return max((shape[-1] for shape in self.shapes), default=1)

    @property
    def file_area(self) -> int:
        return math.prod(self.file_size)

    @property
    def cost(self) -> tuple[int, ...]:
        return self.values, self.objects, self.file_area, self.bytes


def measured(packed: Any, part: int, group: int) -> Sample:
    shapes = tuple(tuple(each.shape) for each in _inputs(packed) if each.ndim)
    everything = list(parts(packed))
    counts = [len(each) for each in everything if type(each).__name__ == 'InstanceData']
    files = []
    for each in everything:
        fields = each.metainfo if hasattr(each, 'metainfo') else each
        if isinstance(fields, dict):
            counts += [len(unwrap(fields[key])) for key in _OBJECT_LISTS if _is_list(fields, key)]
            original = fields.get('ori_shape')
            if isinstance(original, (list, tuple)) and len(original) > 1:
                files.append((int(original[1]), int(original[0])))
    objects = max(counts, default=0)
    return Sample(packed, part, group, shapes, objects, frozenset(files), sample_bytes(packed))


def padded_values(batch: Any) -> int:
    """Of a collated batch's inputs, once they have one height and width."""
    shapes = [(1, *each.shape) for each in _inputs(batch) if each.ndim]
    sides = (max((shape[axis] for shape in shapes), default=0) for axis in (-2, -1))
    return sum(math.prod(shape[:-2]) for shape in shapes) * math.prod(sides)


def _is_list(fields: dict[str, Any], key: str) -> bool:
    return getattr(unwrap(fields.get(key)), 'ndim', 0) > 0


def _inputs(value: Any) -> Iterator[Any]:
    if is_container(value):
        yield from () if value.cpu_only else _inputs(value.data)
    elif isinstance(value, dict):
        kept = ['inputs'] if 'inputs' in value else value
        for key in kept:
            if not str(key).startswith('gt_') and 'meta' not in str(key):
                yield from _inputs(value[key])
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _inputs(item)
    elif isinstance(value, (torch.Tensor, np.ndarray)):
        yield value
