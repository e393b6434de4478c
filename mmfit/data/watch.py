"""A survey's reading of files: what it depends on, and what it need not read again."""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Sequence

from mmfit.data.journal import Journal
from mmfit.data.survey import Progress, progress_line

SPOT_CHECKED_FILES = 5000
_CHUNK = 128


def stamp_of(path: str) -> str:
    """Changes when the file does. Empty for a missing one."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ''
    # ctime moves even when a copy or an archive restores the old mtime.
    return f'{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}'


class Watch:
    """Stamps each path before it is read, so that a change meanwhile counts."""

    def __init__(self, journal: Journal, spot_check: bool) -> None:
        self.places: dict[str, str] = {}  # folders, lists and annotation files
        self.files: dict[str, str] = {}  # those of which there is one for each image
        self.trusted = False  # whether some of `files` came from the journal unchecked
        self._journal = journal
        self._spot_check = spot_check

    def add(self, path: str) -> bool:
        """Depend on `path`, or on its absence. True if it exists."""
        if path not in self.places:
            self.places[path] = stamp_of(path)
        return bool(self.places[path])

    def read_part(self, path: str, part: str, read: Callable[[], Any]) -> Any:
        """What `read` finds in `path`, as plain data. An earlier survey may have found it."""
        self.add(path)
        key = repr((path, self.places[path], part))
        found = self._journal.earlier(key)
        if found is None:
            found = read()
            self._journal.note(key, found)
        return found

    def read_each(
        self, files: Sequence[str], read: Callable[[str], Any], what: str, progress: Progress
    ) -> list[Any]:
        """What `read` finds in each file, as plain data, and None for a missing one."""
        may_trust = self._spot_check and len(files) > SPOT_CHECKED_FILES

        def read_chunk(chunk: Sequence[str]) -> tuple[str, dict[str, Any]]:
            key = hashlib.sha256(ascii((what, chunk)).encode()).hexdigest()
            return key, self._read_chunk(chunk, read, self._journal.earlier(key), may_trust)

        found: list[Any] = []
        chunks = [files[start : start + _CHUNK] for start in range(0, len(files), _CHUNK)]
        with ThreadPoolExecutor(8) as pool:  # threads hide the latency of network file systems
            tasks = [pool.submit(read_chunk, chunk) for chunk in chunks]
            try:
                for chunk, task in zip(chunks, tasks):
                    key, entry = task.result()
                    if entry != self._journal.earlier(key):
                        self._journal.note(key, entry)
                    self.files.update(zip(chunk, entry['stamps']))
                    found += entry['found']
                    progress(progress_line(what, len(found), len(files)))
            finally:
                for task in tasks:
                    task.cancel()
        return found

    def _read_chunk(
        self, chunk: Sequence[str], read: Callable[[str], Any], earlier: Any, may_trust: bool
    ) -> dict[str, Any]:
        # A folder's stamp moves when a file in it is added, removed or replaced by a rename.
        parents = dict.fromkeys(os.path.dirname(file) or os.curdir for file in chunk)
        folders = [
            self.places.get(each) or self.places.setdefault(each, stamp_of(each))
            for each in parents
        ]
        same_folders = earlier and earlier['folders'] == folders
        if may_trust and same_folders and earlier['stamps'][0] == stamp_of(chunk[0]):
            self.trusted = True
            return earlier
        stamps = list(map(stamp_of, chunk))
        known = dict(zip(zip(chunk, earlier['stamps']), earlier['found'])) if earlier else {}
        found = [
            known.get((file, stamp)) or read(file) if stamp else None
            for file, stamp in zip(chunk, stamps)
        ]
        return {'folders': folders, 'stamps': stamps, 'found': found}
