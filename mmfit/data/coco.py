"""JSON annotations, streamed: COCO and its kin, and mmengine's `data_list`."""

from __future__ import annotations

import codecs
import json
import os
import re
from array import array
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import compress, tee
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO, Iterable, Iterator, Tuple

from mmfit.core.errors import MMFitError
from mmfit.core.text import decode_file
from mmfit.data.entries import Entry, survey_entries
from mmfit.data.locations import Location
from mmfit.data.survey import Progress, Size, Survey, as_size, progress_line
from mmfit.data.watch import Watch

Event = Tuple[str, str, Any]

_IMAGES = ('images.item', 'data_list.item')
_IMAGE_FIELDS = {
    f'{image}.{key}': key
    for image in _IMAGES
    for key in ('id', 'width', 'height', 'file_name', 'img_path')
}
_OWNER, _LABEL = 'annotations.item.image_id', 'annotations.item.category_id'
_CATEGORY = 'categories.item'
_CATEGORY_FIELDS = {f'{_CATEGORY}.{key}': key for key in ('id', 'name')}
_SEGMENTS, _INSTANCES = 'annotations.item.segments_info', 'data_list.item.instances'
_SEGMENT, _INSTANCE = f'{_SEGMENTS}.item', f'{_INSTANCES}.item'
_WANTED = frozenset(
    (*_IMAGES, *_IMAGE_FIELDS, _OWNER, _LABEL, _CATEGORY, *_CATEGORY_FIELDS)
    + (_SEGMENTS, _SEGMENT, _INSTANCE)
)
_WANTED_KEYS = frozenset(key for prefix in _WANTED for key in prefix.split('.'))
_NUMBER_LIST = re.compile(rb'\[[-\d.,\s]+\](?=\s*[,\]}])')  # but not that in "photo[1].jpg"


def survey_json(source: Location, watch: Watch, progress: Progress) -> Survey:
    import ijson

    file, size = source.annotations, os.path.getsize(source.annotations)
    try:
        with open(file, 'rb') as stream:
            if stream.read(3) != codecs.BOM_UTF8:
                stream.seek(0)
            reader = _SkimmingReader(stream, file, size, progress)
            index = _Index(_only_wanted(ijson.parse(reader, use_float=True)))
    except (ijson.JSONError, UnicodeDecodeError):
        # Python's own parser, which training uses, also takes NaN and other encodings.
        index = _Index(_only_wanted(_events(_load_leniently(file))))
    survey = survey_entries(index.entries(), source, watch, progress)
    survey = replace(survey, annotation_bytes=size)
    counts = index.segments or list(index.objects.values())
    if not counts or index.owners_are_known():
        return survey
    most, total = max(counts), sum(counts)
    return replace(survey, objects=most, annotations=total, wide=(), tall=(), exact=False)


class _Index:
    """What joining a file's images, annotations and categories takes, in whatever order."""

    def __init__(self, events: Iterable[Event]) -> None:
        self._images: list[tuple[Any, Size | None, int, str]] = []  # id, size, instances, file
        self.objects: Counter[Any] = Counter()  # annotations, by image id
        self.segments: list[int] = []  # in each panoptic annotation
        self._names: dict[Any, Any] = {}  # by category id
        self._categories: dict[Any, int] = {}  # numbers for their ids, to keep `_labels` small
        self._labels: dict[Any, array[int]] = defaultdict(lambda: array('I'))  # by image id
        self._are_labels_paired = True
        self._read(events)

    def owners_are_known(self) -> bool:
        """Whether each annotation can be put down to one image."""
        one_each = not self.segments or len(self.segments) == len(self.objects)
        ids = {image[0] for image in self._images}
        return one_each and len(ids) == len(self._images) and self.objects.keys() <= ids

    def entries(self) -> Iterator[Entry]:
        objects = dict(zip(self.objects, self.segments)) if self.segments else self.objects
        names = [self._names.get(category, '') for category in self._categories]
        for image_id, size, instances, file in self._images:
            labels = map(names.__getitem__, self._labels.get(image_id, ()))
            is_labelled = self._are_labels_paired and not instances
            count = instances + objects.get(image_id, 0)
            yield Entry(size, count, file, labels if is_labelled else None)

    def _read(self, events: Iterable[Event]) -> None:
        fields: dict[str, Any] = {}  # of the image or category at hand
        annotation: dict[str, Any] = {}
        sizes: dict[Size | None, Size | None] = {}  # so that equal sizes share one tuple
        for prefix, event, value in events:
            if prefix in (_OWNER, _LABEL):
                if prefix == _OWNER:
                    self.objects[value] += 1
                if prefix in annotation:
                    self._are_labels_paired = False
                annotation[prefix] = value
                if len(annotation) == 2:
                    category = annotation.pop(_LABEL)
                    number = self._categories.setdefault(category, len(self._categories))
                    self._labels[annotation.pop(_OWNER)].append(number)
            elif prefix in _IMAGE_FIELDS or prefix in _CATEGORY_FIELDS:
                fields[_IMAGE_FIELDS.get(prefix) or _CATEGORY_FIELDS[prefix]] = value
            elif prefix in _IMAGES and event == 'end_map':
                size = as_size(fields.get('width'), fields.get('height'))
                file = '' if size else str(fields.get('file_name') or fields.get('img_path') or '')
                size = sizes.setdefault(size, size)
                self._images.append((fields.get('id'), size, fields.get('instances', 0), file))
                fields = {}
            elif prefix == _CATEGORY and event == 'end_map':
                self._names[fields.get('id')], fields = fields.get('name'), {}
            elif prefix == _INSTANCE and event == 'start_map':
                fields['instances'] = fields.get('instances', 0) + 1
            elif prefix == _SEGMENTS and event == 'start_array':
                self.segments.append(0)
            elif prefix == _SEGMENT and event == 'start_map' and self.segments:
                self.segments[-1] += 1
        self._are_labels_paired = self._are_labels_paired and not annotation


def _only_wanted(events: Iterator[Event]) -> Iterator[Event]:
    # These iterators drop the other events without running any bytecode.
    kept, tested = tee(events)
    return compress(kept, map(_WANTED.__contains__, map(itemgetter(0), tested)))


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
        raise not_json(file, error) from None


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


def not_json(what: str, error: Exception) -> MMFitError:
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
