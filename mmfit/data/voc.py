"""Pascal VOC's layout: a list of names, and one XML file for each."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Sequence

from mmfit.data.images import read_sizes
from mmfit.data.survey import Progress, Survey, as_size, worst_sizes
from mmfit.data.watch import Watch

# Patterns rather than a parser: labelling tools write GBK under a UTF-8 declaration and leave
# the & of a folder name unescaped, and only three ASCII tags matter here.
_OBJECT = re.compile(rb'<object[\s>]')
_WIDTH = re.compile(rb'<width>([^<]*)<')
_HEIGHT = re.compile(rb'<height>([^<]*)<')


def survey_voc(
    names: Sequence[str], xml_folder: str, image_folder: str, watch: Watch, progress: Progress
) -> Survey:
    sizes, counts, unsized, missing = set(), [], [], []
    files = [os.path.join(xml_folder, f'{name}.xml') for name in names]
    readings = watch.read_each(files, _read_xml, xml_folder, progress)
    for name, file, reading in zip(names, files, readings):
        if reading is None:
            missing.append(file)
            continue
        objects, *size = reading
        counts.append(objects)
        if size:
            sizes.add(tuple(size))
        else:
            unsized.append(os.path.join(image_folder, f'{name}.jpg'))
    sizes.update(filter(None, read_sizes(unsized, watch, progress)))
    caveat = f'{len(missing):,} missing, such as {missing[0]}' if missing else ''
    most = max(counts, default=None)
    return Survey(worst_sizes(sizes), most, len(names), sum(counts), caveat=caveat)


def _read_xml(file: str) -> list[int]:
    """The number of objects, and then the width and height if it gives them."""
    content = Path(file).read_bytes().replace(b'\0', b'')  # UTF-16 too
    width, height = _WIDTH.search(content), _HEIGHT.search(content)
    size = as_size(width[1], height[1]) if width and height else None
    return [len(_OBJECT.findall(content)), *(size or ())]
