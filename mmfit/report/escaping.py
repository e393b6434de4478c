"""Make text from users' files safe to show."""

from __future__ import annotations

import re
from typing import IO

_CONTROL = re.compile(r'[\x00-\x08\x0b-\x1f\x7f-\x9f]')


def printable(text: str, stream: IO[str] | None = None) -> str:
    """`text` with terminal controls, and whatever `stream` cannot encode, spelled as escapes."""
    encoding = getattr(stream, 'encoding', None) or 'utf-8'
    text = _CONTROL.sub(lambda match: f'\\x{ord(match[0]):02x}', text.replace('\r\n', '\n'))
    return text.encode(encoding, 'backslashreplace').decode(encoding)
