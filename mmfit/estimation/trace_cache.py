"""Traces on disk, keyed by everything that could change them."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import json
import os
import zlib
from pathlib import Path
from typing import Any

from mmfit.core.atomic import write_whole
from mmfit.core.errors import MMFitError
from mmfit.core.tree import encode

_MOST_TRACES = 5000  # about 30 kB each


def trace_key(fingerprint: str, question: dict[str, Any]) -> str:
    """Key order is kept: the order of a dict can decide the order of layers."""
    text = json.dumps([fingerprint, encode(question)])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class TraceCache:
    """A damaged or unwritable cache only costs time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, key: str) -> Any:
        try:
            return json.loads(gzip.decompress((self.folder / key).read_bytes()))
        except (OSError, EOFError, ValueError, zlib.error):
            return None

    def write(self, key: str, answer: Any) -> None:
        with contextlib.suppress(OSError, MMFitError):
            self.folder.mkdir(parents=True, exist_ok=True)
            content = gzip.compress(json.dumps(answer).encode(), compresslevel=1)
            write_whole(self.folder / key, content)
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        entries = list(os.scandir(self.folder))
        if len(entries) > _MOST_TRACES:
            entries.sort(key=lambda entry: entry.stat().st_mtime)
            for entry in entries[: _MOST_TRACES // 5]:
                os.unlink(entry.path)
