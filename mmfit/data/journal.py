"""The finished parts of a survey, on disk, so that one that was cut short can go on."""

from __future__ import annotations

import json
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO


class Journal(ExitStack):
    """A line of JSON for each entry. A torn line or a read-only cache only costs time."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file
        self._earlier: dict[str, Any] = {}
        self._stream: BinaryIO | None = None
        with suppress(OSError), file.open('rb') as lines:
            for line in lines:
                with suppress(ValueError, TypeError):
                    key, entry = json.loads(line)
                    self._earlier[key] = entry
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            self._stream = self.enter_context(file.open('ab', buffering=0))

    def earlier(self, key: str) -> Any:
        """What an earlier survey noted, or None."""
        return self._earlier.get(key)

    def note(self, key: str, entry: Any) -> None:
        if self._stream:
            with suppress(OSError):
                self._stream.write(f'\n{json.dumps([key, entry])}'.encode())

    def discard(self) -> None:
        self.close()
        with suppress(OSError):
            self._file.unlink()
