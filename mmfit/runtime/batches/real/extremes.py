"""Which items of a real dataset promise to be costly, told from its records without loading any."""

from __future__ import annotations

import heapq
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Callable, Iterator, Mapping

import numpy as np

from mmfit.core.job import Histogram
from mmfit.data.images import EXTENSIONS, header_size
from mmfit.data.survey import Size
from mmfit.runtime.batches.random_draws import Progress

MOST_RECORDS = 200_000
MOST_SECONDS = 15.0
MOST_HEADERS = 1000  # of the largest files, and as many again of the others
_OF_EACH_KIND = 3


@dataclass(frozen=True)
class Item:
    index: int
    width: int = 0
    height: int = 0
    objects: int = 0
    file: str = ''
    file_bytes: int = 0
    is_sure: bool = True  # false where a wrapper's `index` may lead to another item

    @property
    def size(self) -> Size:
        return self.width, self.height


@dataclass(frozen=True)
class Ranking:
    items: tuple[Item, ...] = ()  # the largest, most elongated and most crowded, likeliest first
    counts: Histogram = ()  # of the objects in the records that were read
    is_whole: bool = False  # the records of every part name a size or a file
    is_exact: bool = False  # every item has been sized


_KINDS: tuple[Callable[[Item], Any], ...] = (
    lambda it: (it.width * it.height, it.file_bytes),
    lambda it: (it.objects, it.width * it.height),
    lambda it: (it.width / max(it.height, 1), it.width),
    lambda it: (it.height / max(it.width, 1), it.height),
    lambda it: (it.width, it.height),
    lambda it: (it.height, it.width),
    lambda it: (min(it.size), it.size),
    lambda it: (it.file_bytes, it.objects),
)


def holds(outer: Size, inner: Size) -> bool:
    """Either way up, since a file's EXIF rotation may turn it."""
    return all(a >= b for a, b in zip(sorted(outer), sorted(inner)))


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


def ranking(dataset: Any, files: Mapping[str, os.stat_result], progress: Progress) -> Ranking:
    inner = inner_datasets(dataset)
    if not inner:
        return _own_ranking(dataset, files, progress)
    found = [ranking(part, files, progress) for part in inner]
    ranges, table = part_ranges(dataset), _index_table(dataset)
    if len(inner) == 1 and table:
        outer = {index: position for position, index in enumerate(table)}
        items = [replace(it, index=outer[it.index]) for it in found[0].items if it.index in outer]
        if len(items) == len(found[0].items):
            return replace(found[0], items=tuple(items))
        return _own_ranking(dataset, files, progress, lambda it: record_of(inner[0], table[it]))
    # Another wrapper's indices mean what it likes, but mostly begin as those of what it holds.
    is_joined = len(ranges) == len(inner) > 1
    ranked = []
    for number, (part, some) in enumerate(zip(inner, found)):
        for rank, item in enumerate(some.items):
            index = item.index + (ranges[number].start if is_joined else 0)
            is_sure = is_joined or _is_same(record_of(dataset, index), record_of(part, item.index))
            is_sure = is_sure or (len(inner) == 1 and not len(dataset) % len(part))
            ranked.append((rank, replace(item, index=index, is_sure=item.is_sure and is_sure)))
    items = [it for _, it in sorted(ranked, key=lambda it: it[0]) if it.index < len(dataset)]
    if not all(it.is_sure for it in items) and hasattr(dataset, 'get_data_info'):
        own = _own_ranking(dataset, files, progress)
        if own.items:
            return own
    counts = sum((Counter(dict(each.counts)) for each in found), Counter())
    return Ranking(
        tuple(items),
        tuple(sorted(counts.items())),
        is_whole=all(it.is_whole for it in found),
        is_exact=all(it.is_exact for it in found),
    )


def _index_table(wrapper: Any) -> list[int]:
    """The inner index of each outer one, as a balancing wrapper or a subset keeps them."""
    for name in ('repeat_indices', 'indices'):
        with suppress(AttributeError, TypeError, ValueError):
            if len(getattr(wrapper, name)) == len(wrapper):
                return list(map(int, getattr(wrapper, name)))
    return []


def _is_same(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return bool(_names(one)) and _names(one) == _names(other)


def _own_ranking(
    dataset: Any,
    files: Mapping[str, os.stat_result],
    progress: Progress,
    read: Callable[[int], Mapping[str, Any]] | None = None,
) -> Ranking:
    items = list(_items(dataset, read or _reader(dataset), files, progress))
    items = _with_headers(items, progress)
    if not any(it.width or it.file or it.objects for it in items):
        return Ranking()
    ranked = [heapq.nlargest(_OF_EACH_KIND, items, key=kind) for kind in _KINDS]
    return Ranking(
        tuple(dict.fromkeys(item for row in zip(*ranked) for item in row)),
        tuple(sorted(Counter(it.objects for it in items).items())),
        is_whole=any(it.width or it.file for it in items),
        is_exact=sum(bool(it.width) for it in items) == len(dataset),
    )


def image_sizes(files: Mapping[str, os.stat_result], progress: Progress) -> list[Size]:
    """Among all the files, for a dataset that does not say which of them it reads."""
    items = [Item(it, file=path, file_bytes=files[path].st_size) for it, path in enumerate(files)]
    return list({it.size for it in _with_headers(items, progress) if it.width})


def record_of(dataset: Any, index: int) -> Mapping[str, Any]:
    """What the dataset knows of an item before it loads that."""
    return _reader(dataset)(index)


def _reader(dataset: Any) -> Callable[[int], Mapping[str, Any]]:
    """Without mmengine's method, any list with an entry for each item may describe them."""
    columns = [
        value
        for value in getattr(dataset, '__dict__', {}).values()
        if isinstance(value, (list, tuple, np.ndarray))
        and getattr(value, 'ndim', 1) == 1
        and len(value) == len(dataset)
    ]

    def read(index: int) -> Mapping[str, Any]:
        record: dict[str, Any] = {}
        with suppress(Exception):
            return dict(dataset.get_data_info(index))
        with suppress(Exception):
            for number, entry in enumerate(column[index] for column in columns):
                if isinstance(entry, dict):
                    record.update({**entry, **entry.get('img_info', {})})
                else:
                    values = entry if isinstance(entry, (list, tuple)) else [entry]
                    record.update({f'{number}.{at}': it for at, it in enumerate(values[:8])})
            if record and hasattr(dataset, 'get_ann_info'):
                record['instances'] = dataset.get_ann_info(index).get('bboxes', ())
        return record

    return read


def _names(record: Mapping[str, Any]) -> list[str]:
    lists = [value for value in record.values() if isinstance(value, (list, tuple))]
    values = (*record.values(), *(each[0] for each in lists if each))
    return [str(each) for each in values if isinstance(each, (str, os.PathLike))]


def _items(
    dataset: Any,
    read: Callable[[int], Mapping[str, Any]],
    files: Mapping[str, os.stat_result],
    progress: Progress,
) -> Iterator[Item]:
    held = (it for each in leaves(dataset) for it in getattr(each, '__dict__', {}).values())
    named = (os.path.normpath(it) for it in held if isinstance(it, (str, os.PathLike)))
    folders = ['', *dict.fromkeys(filter(os.path.isdir, named))]
    deadline = time.monotonic() + MOST_SECONDS
    for index in spread(len(dataset), MOST_RECORDS):
        progress('Looking for the largest items')
        record = read(index)
        if not record or time.monotonic() > deadline:
            return
        joined = (os.path.join(at, name) for name in _names(record) for at in folders)
        paths = (it for path in joined for it in _spellings(path) if it in files)
        file_bytes, file = max(((files[path].st_size, path) for path in paths), default=(0, ''))
        width, height = record.get('width'), record.get('height')
        size = (width, height) if isinstance(width, int) and isinstance(height, int) else (0, 0)
        objects = max(len(record.get(key, ())) for key in ('instances', 'gt_bboxes'))
        yield Item(index, size[0], size[1], objects, file, file_bytes)


def _spellings(path: str) -> tuple[str, ...]:
    """A dataset may have made the config's relative paths absolute."""
    path = os.path.normpath(path)
    return (path, os.path.relpath(path)) if os.path.isabs(path) else (path,)


def _with_headers(items: list[Item], progress: Progress) -> list[Item]:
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
