"""Surveys kept on disk for as long as every file that they looked at stays the same."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Callable, Iterable

from mmfit.core.atomic import write_whole
from mmfit.core.cache_folder import cache_dir
from mmfit.core.errors import MMFitError
from mmfit.data.survey import Survey

_FORMAT = 1


class Watch:
    """The files and folders that a survey depends on, missing ones included."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self.paths: list[str] = []
        self._digest = hashlib.sha256()
        for path in paths:
            self.add(path)

    def add(self, path: str) -> bool:
        """Call it before reading, so that a change meanwhile counts. True if `path` exists."""
        try:
            status = os.stat(path)
            # ctime moves even when a copy or an archive restores the old mtime.
            stamp = b'%d %d %d;' % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except (OSError, ValueError):
            stamp = b';'
        self.paths.append(path)
        self._digest.update(stamp)
        return stamp != b';'

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()


def cached_survey(key: str, read: Callable[[Watch], Survey]) -> Survey:
    name = hashlib.sha256(ascii((_FORMAT, os.getcwd(), key)).encode()).hexdigest()
    file = cache_dir() / 'data' / f'{name}.json'
    survey = _load(file)
    if survey is None:
        watch = Watch()
        survey = read(watch)
        stored = {'survey': asdict(survey), 'digest': watch.digest, 'paths': watch.paths}
        with contextlib.suppress(OSError, MMFitError):  # a read-only cache only costs time
            file.parent.mkdir(parents=True, exist_ok=True)
            write_whole(file, json.dumps(stored))
    return survey


def _load(file: Path) -> Survey | None:
    try:
        stored = json.loads(file.read_bytes())
        if Watch(stored['paths']).digest != stored['digest']:
            return None
        sizes = tuple((width, height) for width, height in stored['survey']['sizes'])
        return Survey(**{**stored['survey'], 'sizes': sizes})
    except (OSError, ValueError, KeyError, TypeError):
        return None
