"""Surveys kept on disk for as long as the files that they looked at stay the same."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Callable, Iterator, Mapping

from mmfit.core.atomic import write_whole
from mmfit.core.cache_folder import cache_dir
from mmfit.core.errors import MMFitError
from mmfit.data import watch as watching
from mmfit.data.journal import Journal
from mmfit.data.survey import Progress, Survey
from mmfit.data.watch import Watch, stamp_of

_FORMAT = 5
_STAMPS_BETWEEN_LINES = 1000


@dataclass(frozen=True)
class _SpotCheck:
    notify: Callable[[str], None]
    surveys: dict[Path, Survey] = field(default_factory=dict)


_spot_check: ContextVar[_SpotCheck | None] = ContextVar('spot_check', default=None)


@contextmanager
def spot_checking(notify: Callable[[str], None]) -> Iterator[None]:
    """For a caller with little time: inside, each cached survey is checked only once, and that of
    a large dataset only by its folders, its lists and a sample of its files.

    `notify` is told of each survey that may therefore be out of date.
    """
    token = _spot_check.set(_SpotCheck(notify))
    try:
        yield
    finally:
        _spot_check.reset(token)


def cached_survey(
    key: str, name: str, read: Callable[[Watch], Survey], progress: Progress
) -> Survey:
    digest = hashlib.sha256(ascii((_FORMAT, os.getcwd(), key)).encode()).hexdigest()
    file = cache_dir() / 'data' / f'{digest}.json'
    spot = _spot_check.get()
    if spot and file in spot.surveys:
        return spot.surveys[file]
    survey, trusted = _load(file, bool(spot), name, progress) or _make(file, bool(spot), read)
    if spot:
        spot.surveys[file] = survey
        if trusted:
            spot.notify(
                f'The image sizes of {name} come from an earlier reading. Its folders and a sample '
                'of its files are unchanged, but a file that was overwritten in place would be '
                'missed. `mmfit estimate` looks at every file, and brings the reading up to date.'
            )
    return survey


def _make(file: Path, spot_check: bool, read: Callable[[Watch], Survey]) -> tuple[Survey, bool]:
    with suppress(OSError):
        file.unlink()  # or a spot check might accept it while this survey is unfinished
    with Journal(file.with_suffix('.jsonl')) as journal:
        watch = Watch(journal, spot_check)
        survey = read(watch)
        step = -(-len(watch.files) // watching.SPOT_CHECKED_FILES) or 1
        sample = dict(islice(watch.files.items(), 0, None, step))
        rest = {path: stamp for path, stamp in watch.files.items() if path not in sample}
        # On a line of its own, since a spot check needs no more.
        first = {'survey': asdict(survey), 'stamps': {**sample, **watch.places}, 'rest': len(rest)}
        with suppress(OSError, MMFitError):  # a read-only cache only costs time
            write_whole(file, f'{json.dumps(first)}\n{json.dumps(rest)}')
            journal.discard()
    return survey, watch.trusted


def _load(
    file: Path, spot_check: bool, name: str, progress: Progress
) -> tuple[Survey, bool] | None:
    """The survey if it still holds, and whether some of its files went unchecked."""
    try:
        with file.open('rb') as lines:
            first = json.loads(lines.readline())
            stamps = {**first['stamps'], **({} if spot_check else json.loads(lines.readline()))}
        sizes = tuple((width, height) for width, height in first['survey']['sizes'])
        bins = {group: tuple(first['survey'][group]) for group in ('wide', 'tall')}
        survey = Survey(**{**first['survey'], 'sizes': sizes, **bins})
        trusted = spot_check and first['rest'] > 0
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return (survey, trusted) if _unchanged(stamps, name, progress) else None


def _unchanged(stamps: Mapping[str, str], name: str, progress: Progress) -> bool:
    for count, (path, stamp) in enumerate(stamps.items(), 1):
        if stamp_of(path) != stamp:
            return False
        if count % _STAMPS_BETWEEN_LINES == 0:
            progress(f'Looking for changes in {name}: {count:,} of {len(stamps):,} files')
    return True
