"""Pascal VOC's layout: a list of names, and one XML file for each."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Sequence

from mmfit.data.images import read_sizes
from mmfit.data.survey import Progress, Survey, as_size, progress_line, worst_sizes
from mmfit.data.survey_cache import Watch

# Patterns rather than a parser: labelling tools write GBK under a UTF-8 declaration and leave
# the & of a folder name unescaped, and only three ASCII tags matter here.
_OBJECT = re.compile(rb'<object[\s>]')
_WIDTH = re.compile(rb'<width>([^<]*)<')
_HEIGHT = re.compile(rb'<height>([^<]*)<')


def survey_voc(
    names: Sequence[str], xml_folder: str, image_folder: str, watch: Watch, progress: Progress
) -> Survey:
    sizes, counts, unsized, missing = set(), [], [], []
    for index, name in enumerate(names):
        if index % 500 == 0:
            progress(progress_line(xml_folder, index, len(names)))
        file = os.path.join(xml_folder, f'{name}.xml')
        if not watch.add(file):
            missing.append(file)
            continue
        content = Path(file).read_bytes().replace(b'\0', b'')  # UTF-16 too
        counts.append(len(_OBJECT.findall(content)))
        width, height = _WIDTH.search(content), _HEIGHT.search(content)
        size = as_size(width[1], height[1]) if width and height else None
        if size:
            sizes.add(size)
        else:
            unsized.append(os.path.join(image_folder, f'{name}.jpg'))
    present = [file for file in unsized if watch.add(file)]
    sizes.update(filter(None, read_sizes(present, progress)))
    caveat = f'{len(missing):,} missing, such as {missing[0]}' if missing else ''
    most = max(counts, default=None)
    return Survey(worst_sizes(sizes), most, len(names), sum(counts), caveat=caveat)
