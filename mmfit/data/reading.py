"""Picks the reader for a dataset that is on disk."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from mmfit.core.errors import MMFitError
from mmfit.data.coco import survey_json
from mmfit.data.dota import survey_dota
from mmfit.data.images import list_folder, match_names, read_lines, survey_files
from mmfit.data.json_lines import survey_json_lines
from mmfit.data.locations import Location
from mmfit.data.survey import Progress, Survey, joined
from mmfit.data.survey_cache import cached_survey
from mmfit.data.voc import survey_voc
from mmfit.data.watch import Watch


def read_source(source: Location, root: Path, detection: bool, progress: Progress) -> Survey:
    def place(path: str) -> str:
        return str(root / os.path.expanduser(path)) if path else ''

    placed = replace(source, annotations=place(source.annotations), images=place(source.images))
    placed = replace(placed, repeats=1)  # wrappers change nothing that is read
    read = partial(_read, placed, detection, progress=progress)
    try:
        return cached_survey(repr((placed, detection)), placed.name, read, progress)
    except OSError as error:
        raise MMFitError(
            f'Cannot read {error.filename or placed.name}: {error.strerror}.',
            'Make it readable, or pass --image-size and --objects so that it is not read.',
        ) from None


def _read(source: Location, detection: bool, watch: Watch, progress: Progress) -> Survey:
    file = source.annotations
    kind = os.path.splitext(file)[1].lower()
    watch.add(file)
    survey, lines = Survey(), None
    if kind in ('.jsonl', '.odgt') or (kind == '.json' and source.type.startswith('ODVG')):
        survey = survey_json_lines(source, watch, progress)
    elif kind == '.json':
        survey = survey_json(source, watch, progress)
    elif kind in ('.txt', '.lst', '.list', '') and os.path.isfile(file):
        lines = read_lines(file)
        xml_folder = _xml_folder(source)
        if detection and watch.add(xml_folder):
            return survey_voc(lines, xml_folder, source, watch, progress)
    elif detection and os.path.isdir(file):
        survey = survey_dota(source, watch, progress)
    elif os.path.isfile(file):
        # Pickles among them: loading one would run whatever code it holds.
        survey = Survey(annotation_bytes=os.path.getsize(file), caveat=f'{kind} files are not read')
    if survey.sizes:
        return survey
    found = _read_headers(source, lines, watch, progress)
    return replace(
        survey,
        sizes=found.sizes,
        images=survey.images or found.images,
        mean_pixels=found.mean_pixels,
        caveat=joined(survey.caveat, found.caveat),
    )


def _xml_folder(source: Location) -> str:
    if source.type == 'DIORDataset':  # under its data_root, as the images' folder is
        root = os.path.dirname(os.path.normpath(source.images))
        return os.path.join(root, source.xml_folder or 'Annotations/Oriented Bounding Boxes')
    if source.type == 'HRSCDataset' and source.xml_folder and source.image_subfolder:
        # mmrotate 0.3 names both folders in full, and the images' once more as the prefix.
        root, named, _ = source.images.rpartition(os.path.normpath(source.image_subfolder))
        if named:
            return os.path.join(root, source.xml_folder)
    return os.path.join(source.images, source.xml_folder or 'Annotations')


def _read_headers(
    source: Location, lines: list[str] | None, watch: Watch, progress: Progress
) -> Survey:
    folder = source.images
    if lines and all(map(os.path.isfile, match_names(lines[:20], folder, ()))):
        # The list spells out its files, so a folder of millions need not be walked.
        return survey_files(match_names(lines, folder, ()), source.fixed_size, watch, progress)
    files = list_folder(folder, source.suffix, watch, progress) if watch.add(folder) else []
    if lines is not None:
        named = match_names(lines, folder, files)
        # A list in a format of the user's own names nothing here, so the folder stands in.
        if not files or not set(files).isdisjoint(named) or any(map(os.path.isfile, named[:20])):
            files = named
    return survey_files(files, source.fixed_size, watch, progress)
