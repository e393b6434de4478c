"""How many files a real dataset's pipelines put into one sample."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from mmfit.runtime.batches import stock
from mmfit.runtime.batches.real.extremes import inner_datasets, part_ranges

_PARTNERS = list(range(100))  # stands for the dataset or the cache that a step draws from


def files_by_part(dataset: Any) -> list[int]:
    inner, parts = inner_datasets(dataset), part_ranges(dataset)
    if len(inner) == len(parts) > 1:
        return list(map(_files, inner))
    return [_files(dataset)] * len(parts)


def _files(dataset: Any) -> int:
    given = max(map(_files, inner_datasets(dataset)), default=1)
    return _after(getattr(dataset, 'pipeline', None), given, given)


def _after(step: Any, files: int, in_partner: int) -> int:
    if hasattr(step, 'get_indexes'):
        partners = 1
        with suppress(Exception):  # one that looks at its partner's labels takes one
            partners = len(np.atleast_1d(step.get_indexes(_PARTNERS)))
        if hasattr(step, 'results_cache'):  # of earlier samples, as they came to this step
            in_partner = files
        elif hasattr(step, 'pre_transform'):
            in_partner = _after(step.pre_transform, 1, 1)
        return files + partners * in_partner
    inside = list(step if isinstance(step, (list, tuple)) else stock.children(step))
    if type(step).__name__ == 'RandomChoice':
        return max((_after(each, files, in_partner) for each in inside), default=files)
    for each in inside:
        files = _after(each, files, in_partner)
    return files
