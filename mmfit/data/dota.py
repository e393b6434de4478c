"""DOTA's layout: a folder with a text file for each image, and a line for each object."""

from __future__ import annotations

import re
from pathlib import Path

from mmfit.data.entries import Entry, survey_entries
from mmfit.data.images import image_file, list_folder
from mmfit.data.locations import Location
from mmfit.data.survey import Progress, Survey
from mmfit.data.watch import Watch

# Four corners and a class. The original files begin with lines on the image's source.
_OBJECT = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*(?:[-+.\deE]+[ \t]+){8}\S', re.MULTILINE)


def survey_dota(source: Location, watch: Watch, progress: Progress) -> Survey:
    """Empty where the folder's files are in some other format."""
    folder = source.annotations
    files = list_folder(folder, '.txt', watch, progress)
    files = [file for file in files if Path(file).parent == Path(folder)]
    counts = watch.read_each(files, _count_objects, folder, progress)
    if not any(counts):
        return Survey()
    entries = [
        Entry(None, count or 0, image_file(source.images, Path(file).stem, '.png'))
        for file, count in zip(files, counts)
    ]
    return survey_entries(entries, source, watch, progress, states_sizes=False)


def _count_objects(file: str) -> int:
    return len(_OBJECT.findall(Path(file).read_bytes()))
