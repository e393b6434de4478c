"""Pascal VOC's layout: a list of names, and one XML file for each. HRSC's is alike."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

from mmfit.data.entries import Entry, survey_entries
from mmfit.data.images import image_file
from mmfit.data.locations import Location
from mmfit.data.survey import Progress, Survey, as_size, joined
from mmfit.data.watch import Watch

# Patterns rather than a parser: labelling tools write GBK under a UTF-8 declaration and leave
# the & of a folder name unescaped, and only a few ASCII tags matter here.
_IGNORED = re.compile(rb'<!--.*?-->|<part>.*?</part>', re.DOTALL)
_OBJECT = re.compile(rb'<(?:object|HRSC_Object)[\s>]')
_NAME = re.compile(rb'<name>([^<]*)<')
_WIDTH = re.compile(rb'<(?:width|Img_SizeWidth)>([^<]*)<')
_HEIGHT = re.compile(rb'<(?:height|Img_SizeHeight)>([^<]*)<')


def survey_voc(
    names: Sequence[str], xml_folder: str, source: Location, watch: Watch, progress: Progress
) -> Survey:
    folder = os.path.join(source.images, source.image_subfolder or 'JPEGImages')
    files = [os.path.join(xml_folder, f'{name}.xml') for name in names]
    readings = watch.read_each(files, _read_xml, xml_folder, progress)
    entries, missing = [], []
    for name, file, reading in zip(names, files, readings):
        if reading is None:
            missing.append(file)
            continue
        objects, labels, *size = reading
        image = '' if size else image_file(folder, name, '.jpg')
        entries.append(Entry((size[0], size[1]) if size else None, objects, image, labels))
    survey = survey_entries(entries, replace(source, images=folder), watch, progress)
    lost = f'{len(missing):,} missing, such as {missing[0]}' if missing else ''
    return replace(
        survey,
        objects=survey.objects or (0 if entries else None),
        images=len(names),
        exact=survey.exact and not missing,
        caveat=joined(lost, survey.caveat),
    )


def _read_xml(file: str) -> list[Any]:
    """The number of objects, their classes, and then the width and height if it gives them."""
    content = _IGNORED.sub(b'', Path(file).read_bytes().replace(b'\0', b''))  # UTF-16 too
    width, height = _WIDTH.search(content), _HEIGHT.search(content)
    size = as_size(width[1], height[1]) if width and height else None
    objects = _OBJECT.split(content)[1:]
    return [len(objects), _labels(objects), *(size or ())]


def _labels(objects: Sequence[bytes]) -> list[str] | None:
    """None where only an XML parser could tell how a name is spelled."""
    matches = map(_NAME.search, objects)
    labels = [match[1].decode('utf-8', 'replace') if match else '' for match in matches]
    are_plain = all(label and not {'&', '\ufffd'} & set(label) for label in labels)
    return sorted(labels) if are_plain else None
