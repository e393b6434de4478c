"""JSON annotations, streamed: COCO and its kin, mmengine's `data_list`, and JSON lines."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections import Counter
from functools import partial
from itertools import compress, islice, tee
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO, Iterable, Iterator, Tuple

from mmfit.core.errors import MMFitError
from mmfit.core.text import decode_file
from mmfit.core.tree import lookup
from mmfit.data.survey import Progress, Size, Survey, as_size, progress_line, worst_sizes
from mmfit.data.watch import Watch

Event = Tuple[str, str, Any]

_IMAGES = ('images.item', 'data_list.item')
_WIDTHS = tuple(f'{image}.width' for image in _IMAGES)
_HEIGHTS = tuple(f'{image}.height' for image in _IMAGES)
_OWNER = 'annotations.item.image_id'
_OBJECT_LISTS = ('annotations.item.segments_info', 'data_list.item.instances')
_LISTED_OBJECTS = tuple(f'{objects}.item' for objects in _OBJECT_LISTS)
_WANTED = frozenset((*_IMAGES, *_WIDTHS, *_HEIGHTS, _OWNER, *_OBJECT_LISTS, *_LISTED_OBJECTS))
_NUMBER_LIST = re.compile(rb'\[[-\d.,\s]+\]')
_WANTED_KEYS = frozenset(key for prefix in _WANTED for key in prefix.split('.'))
_LINES_IN_A_PART = 2000


def survey_json(file: str, progress: Progress) -> Survey:
    import ijson

    size = os.path.getsize(file)
    try:
        with open(file, 'rb') as stream:
            if stream.read(3) != codecs.BOM_UTF8:
                stream.seek(0)
            reader = _SkimmingReader(stream, file, size, progress)
            return _tally(_only_wanted(ijson.parse(reader, use_float=True)), size)
    except (ijson.JSONError, UnicodeDecodeError):
        # Python's own parser, which training uses, also takes NaN and other encodings.
        return _tally(_only_wanted(_events(_load_leniently(file))), size)


def survey_json_lines(file: str, watch: Watch, progress: Progress) -> Survey:
    """One image a line: ODVG for grounding, and CrowdHuman's odgt."""
    sizes: set[Size] = set()
    counts: list[int] = []
    total, start, first_line = os.path.getsize(file), 0, 1
    while start is not None:
        progress(progress_line(file, start, total))
        read = partial(_read_json_lines, file, start, first_line)
        part = watch.read_part(file, str(start), read)
        sizes.update((width, height) for width, height in part['sizes'])
        counts += part['counts']
        start, first_line = part['next'], first_line + _LINES_IN_A_PART
    most = max(counts, default=0) or None
    return Survey(worst_sizes(sizes), most, len(counts), sum(counts), total)


def _read_json_lines(file: str, start: int, first_line: int) -> dict[str, Any]:
    """One part of the file, from the byte `start`, and the byte at which the next begins."""
    sizes, counts = set(), []
    with open(file, 'rb') as stream:
        stream.seek(start)
        for number, line in enumerate(islice(stream, _LINES_IN_A_PART), first_line):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except ValueError as error:
                raise _not_json(f'Line {number} of {file}', error) from None
            sizes.add(as_size(lookup(record, 'width'), lookup(record, 'height')))
            places = (('detection', 'instances'), ('grounding', 'regions'), ('gtboxes',))
            lists = (lookup(record, *place) for place in places)
            counts.append(sum(len(objects) for objects in lists if isinstance(objects, list)))
        following = stream.tell() if stream.peek(1) else None
    return {'sizes': list(filter(None, sizes)), 'counts': counts, 'next': following}


def _only_wanted(events: Iterator[Event]) -> Iterator[Event]:
    # These iterators drop the other events without running any bytecode.
    kept, tested = tee(events)
    return compress(kept, map(_WANTED.__contains__, map(itemgetter(0), tested)))


def _tally(events: Iterable[Event], annotation_bytes: int) -> Survey:
    sizes: set[Size | None] = set()
    per_image: Counter[Any] = Counter()
    lengths: list[int] = []
    images, width, height = 0, None, None
    for prefix, event, value in events:
        if prefix == _OWNER:
            per_image[value] += 1
        elif prefix in _WIDTHS:
            width = value
        elif prefix in _HEIGHTS:
            height = value
        elif prefix in _IMAGES and event == 'end_map':
            sizes.add(as_size(width, height))
            images, width, height = images + 1, None, None
        elif prefix in _OBJECT_LISTS and event == 'start_array':
            lengths.append(0)
        elif prefix in _LISTED_OBJECTS and event == 'start_map' and lengths:
            lengths[-1] += 1
    counts = lengths or list(per_image.values())
    known_sizes = worst_sizes(filter(None, sizes))
    most = max(counts, default=None)
    return Survey(known_sizes, most, images or None, sum(counts), annotation_bytes)


def _load_leniently(file: str) -> Any:
    def only_wanted_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in pairs if key in _WANTED_KEYS}

    content = Path(file).read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        text = decode_file(content)[0]
    try:
        return json.loads(text, object_pairs_hook=only_wanted_keys)
    except (ValueError, RecursionError) as error:
        raise _not_json(file, error) from None


def _events(value: Any, prefix: str = '') -> Iterator[Event]:
    if isinstance(value, dict):
        yield prefix, 'start_map', None
        for key, child in value.items():
            yield from _events(child, f'{prefix}.{key}' if prefix else key)
        yield prefix, 'end_map', None
    elif isinstance(value, list):
        yield prefix, 'start_array', None
        for child in value:
            yield from _events(child, f'{prefix}.item')
    else:
        yield prefix, 'scalar', value


def _not_json(what: str, error: Exception) -> MMFitError:
    return MMFitError(
        f'{what} is not valid JSON: {error}.',
        'Repair the file, or pass --image-size and --objects so that it is not read.',
    )


class _SkimmingReader:
    """Reports progress, and empties the polygons and boxes that are most of a file's values."""

    def __init__(self, stream: BinaryIO, name: str, size: int, progress: Progress) -> None:
        self._stream, self._name, self._size, self._progress = stream, name, size, progress
        self._shown = ''

    def read(self, count: int = -1) -> bytes:
        line = progress_line(self._name, self._stream.tell(), self._size)
        if line != self._shown:
            self._shown = line
            self._progress(line)
        return _NUMBER_LIST.sub(b'[]', self._stream.read(count))
