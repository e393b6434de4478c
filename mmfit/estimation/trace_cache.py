"""Traces on disk, each under a key for its question and with the inputs that its worker read."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import json
import os
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, Callable

from mmfit.core.atomic import write_whole
from mmfit.core.errors import MMFitError
from mmfit.core.inputs import Inputs
from mmfit.core.tree import encode
from mmfit.data.surveyed import file_states, stamp_of

_MOST_TRACES = 5000  # about 60 kB each


def trace_key(fingerprint: str, question: dict[str, Any]) -> str:
    """Key order is kept: the order of a dict can decide the order of layers."""
    text = json.dumps([fingerprint, encode(question)])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class TraceCache:
    """A damaged or unwritable cache only costs time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._stamp = lru_cache(None)(lambda places: stamp_of(file_states(places)))

    def read(self, key: str, are_current: Callable[[Inputs], bool]) -> Any:
        try:
            entry = json.loads(gzip.decompress((self.folder / key).read_bytes()))
            answer, inputs = entry['answer'], Inputs(**entry['inputs'])
            files = [trace['files'] for trace in answer if 'files' in trace]
        except (OSError, EOFError, ValueError, KeyError, TypeError, zlib.error):
            return None
        # Compiled readers open a dataset's files where the worker's recorder cannot see it.
        same_data = all(self._stamp(tuple(places)) == stamp for places, stamp in files)
        return answer if same_data and are_current(inputs) else None

    def write(self, key: str, answer: Any, inputs: Inputs) -> None:
        with contextlib.suppress(OSError, MMFitError):
            self.folder.mkdir(parents=True, exist_ok=True)
            entry = {'answer': answer, 'inputs': vars(inputs)}
            content = gzip.compress(json.dumps(entry).encode(), compresslevel=1)
            write_whole(self.folder / key, content)
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        entries = list(os.scandir(self.folder))
        if len(entries) > _MOST_TRACES:
            entries.sort(key=lambda entry: entry.stat().st_mtime)
            for entry in entries[: _MOST_TRACES // 5]:
                os.unlink(entry.path)
