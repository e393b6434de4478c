"""One image a line: ODVG for grounding, and CrowdHuman's odgt."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Iterator

from mmfit.core.tree import lookup
from mmfit.data.coco import not_json
from mmfit.data.entries import Entry, survey_entries
from mmfit.data.locations import Location
from mmfit.data.survey import Progress, Survey, as_size, progress_line
from mmfit.data.watch import Watch

_LINES_IN_A_PART = 2000
_OBJECT_LISTS = (('detection', 'instances'), ('grounding', 'regions'), ('gtboxes',))


def survey_json_lines(source: Location, watch: Watch, progress: Progress) -> Survey:
    total = os.path.getsize(source.annotations)
    entries = _entries(source.annotations, total, watch, progress)
    return replace(survey_entries(entries, source, watch, progress), annotation_bytes=total)


def _entries(file: str, total: int, watch: Watch, progress: Progress) -> Iterator[Entry]:
    start, first_line = 0, 1
    while start is not None:
        progress(progress_line(file, start, total))
        part = watch.read_part(file, str(start), partial(_read_json_lines, file, start, first_line))
        for size, objects, image in part['rows']:
            yield Entry(size and (size[0], size[1]), objects, image)
        start, first_line = part['next'], first_line + _LINES_IN_A_PART


def _read_json_lines(file: str, start: int, first_line: int) -> dict[str, Any]:
    """One part of the file, from the byte `start`, and the byte at which the next begins."""
    rows = []
    with open(file, 'rb') as stream:
        stream.seek(start)
        for number, line in enumerate(islice(stream, _LINES_IN_A_PART), first_line):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except ValueError as error:
                raise not_json(f'Line {number} of {file}', error) from None
            size = as_size(lookup(record, 'width'), lookup(record, 'height'))
            lists = (lookup(record, *place) for place in _OBJECT_LISTS)
            objects = sum(len(objects) for objects in lists if isinstance(objects, list))
            rows.append((size, objects, '' if size else _image_file(record)))
        following = stream.tell() if stream.peek(1) else None
    return {'rows': rows, 'next': following}


def _image_file(record: Any) -> str:
    stem = lookup(record, 'ID')
    return str(lookup(record, 'filename') or (f'{stem}.jpg' if stem else ''))
