"""Which items of a real dataset promise to be costly, told from its records without loading any."""

from __future__ import annotations

import heapq
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Callable, Iterator, Mapping

from mmfit.data.images import EXTENSIONS, header_size
from mmfit.runtime.batches.random_draws import Progress

MOST_RECORDS = 200_000
MOST_SECONDS = 15.0
MOST_HEADERS = 1000  # of the largest files, and as many again of the others
_OF_EACH_KIND = 3
_FOLDER_ATTRIBUTES = ('img_dir', 'img_prefix', 'data_prefix', 'data_root', 'root')


@dataclass(frozen=True)
class _Item:
    index: int
    width: int = 0
    height: int = 0
    objects: int = 0
    file: str = ''
    file_bytes: int = 0


_KINDS: tuple[Callable[[_Item], Any], ...] = (
    lambda it: (it.width * it.height, it.file_bytes),
    lambda it: (it.objects, it.width * it.height),
    lambda it: (it.width / max(it.height, 1), it.width),
    lambda it: (it.height / max(it.width, 1), it.height),
    lambda it: (it.width, it.height),
    lambda it: (it.height, it.width),
    lambda it: (it.file_bytes, it.objects),
)


def inner_datasets(dataset: Any) -> list[Any]:
    """Those that a wrapper holds, under any name."""
    values = list(getattr(dataset, '__dict__', {}).values())
    lists = (each for each in values if isinstance(each, (list, tuple)) and len(each) < 1000)
    held = [*values, *(item for each in lists for item in each)]
    found = (each for each in held if _is_dataset(each) and each is not dataset)
    return list({id(each): each for each in found}.values())


def _is_dataset(value: Any) -> bool:
    kind = type(value)
    named = any('Dataset' in base.__name__ for base in kind.__mro__)
    return named and hasattr(kind, '__getitem__') and hasattr(kind, '__len__')


def leaves(dataset: Any) -> list[Any]:
    return [leaf for inner in inner_datasets(dataset) for leaf in leaves(inner)] or [dataset]


def part_ranges(dataset: Any) -> list[range]:
    """The indices of each part of a concatenation; otherwise all of them as one."""
    ends = list(getattr(dataset, 'cumulative_sizes', ()))
    if not ends or ends[-1] != len(dataset):
        ends = [len(dataset)]
    return [range(start, end) for start, end in zip([0, *ends], ends)]


def spread(length: int, count: int) -> list[int]:
    """Up to `count` evenly spaced indices, in an order whose every beginning is spread out too."""
    count = min(length, count)
    order = sorted(range(count), key=lambda rank: f'{rank:020b}'[::-1])
    return [rank * (length - 1) // max(count - 1, 1) for rank in order]


def promising(dataset: Any, files: Mapping[str, os.stat_result], progress: Progress) -> list[int]:
    """Indices of the largest, the most elongated and the most crowded items, likeliest first."""
    inner = inner_datasets(dataset)
    if not inner:
        items = _with_headers(list(_items(dataset, files, progress)), progress)
        ranked = [heapq.nlargest(_OF_EACH_KIND, items, key=kind) for kind in _KINDS]
        return list(dict.fromkeys(item.index for row in zip(*ranked) for item in row))
    ranges = part_ranges(dataset)
    # Another wrapper's indices mean what it likes, but mostly begin as those of what it holds.
    starts = [each.start for each in ranges] if len(ranges) == len(inner) else [0] * len(inner)
    found = [
        (rank, start + index)
        for start, part in zip(starts, inner)
        for rank, index in enumerate(promising(part, files, progress))
    ]
    return list(dict.fromkeys(index for _, index in sorted(found) if index < len(dataset)))


def record_of(dataset: Any, index: int) -> Mapping[str, Any]:
    """What the dataset knows of an item before it loads that, if it keeps to the usual ways."""
    with suppress(Exception):
        if hasattr(dataset, 'get_data_info'):
            return dict(dataset.get_data_info(index))
        names = ('data_infos', 'img_infos', 'data_list', 'samples', 'files', 'items')
        record = next(getattr(dataset, name) for name in names if hasattr(dataset, name))[index]
        if not isinstance(record, dict):
            values = record if isinstance(record, (list, tuple)) else [record]
            return {str(number): value for number, value in enumerate(values)}
        labels = dataset.get_ann_info(index) if hasattr(dataset, 'get_ann_info') else {}
        return {**record, **record.get('img_info', {}), 'instances': labels.get('bboxes', ())}
    return {}


def _items(
    dataset: Any, files: Mapping[str, os.stat_result], progress: Progress
) -> Iterator[_Item]:
    declared = [getattr(dataset, name, None) for name in _FOLDER_ATTRIBUTES]
    folders = ['', *(str(each) for each in declared if isinstance(each, (str, os.PathLike)))]
    deadline = time.monotonic() + MOST_SECONDS
    for index in spread(len(dataset), MOST_RECORDS):
        progress('Looking for the largest items')
        record = record_of(dataset, index)
        if not record or time.monotonic() > deadline:
            return
        lists = [value for value in record.values() if isinstance(value, (list, tuple))]
        values = (*record.values(), *(each[0] for each in lists if each))
        names = (str(each) for each in values if isinstance(each, (str, os.PathLike)))
        paths = (os.path.normpath(os.path.join(at, name)) for name in names for at in folders)
        sized = [(files[path].st_size, path) for path in paths if path in files]
        file_bytes, file = max(sized, default=(0, ''))
        width, height = record.get('width'), record.get('height')
        size = (width, height) if isinstance(width, int) and isinstance(height, int) else (0, 0)
        objects = max(len(record.get(key, ())) for key in ('instances', 'gt_bboxes'))
        yield _Item(index, size[0], size[1], objects, file, file_bytes)


def _with_headers(items: list[_Item], progress: Progress) -> list[_Item]:
    unsized = [it for it in items if not it.width and it.file.lower().endswith(EXTENSIONS)]
    heaviest = heapq.nlargest(MOST_HEADERS, unsized, key=lambda it: it.file_bytes)
    sized = {}
    deadline = time.monotonic() + MOST_SECONDS
    for item in dict.fromkeys([*heaviest, *unsized[:MOST_HEADERS]]):
        progress('Reading image headers')
        if time.monotonic() > deadline:
            break
        with suppress(Exception):  # Pillow refuses huge files, which their bytes then rank
            width, height = header_size(item.file) or (0, 0)
            sized[item.index] = replace(item, width=width, height=height)
    return [sized.get(item.index, item) for item in items]
