"""Text files in the encodings that editors and shells save them in."""

from __future__ import annotations

import codecs
from contextlib import suppress

_MARKS = (
    (codecs.BOM_UTF8, 'utf-8'),
    (codecs.BOM_UTF16_LE, 'utf-16-le'),
    (codecs.BOM_UTF16_BE, 'utf-16-be'),
)


def decode_file(content: bytes) -> tuple[str, bytes, str]:
    """The text, and the byte order mark and encoding that give `content` back."""
    marked = [(mark, encoding) for mark, encoding in _MARKS if content.startswith(mark)]
    # Windows editors save in the local code page. Latin-1 accepts anything, so it is last.
    for mark, encoding in (*marked, (b'', 'utf-8'), (b'', 'gb18030')):
        with suppress(UnicodeDecodeError):
            return content[len(mark) :].decode(encoding), mark, encoding
    return content.decode('latin-1'), b'', 'latin-1'
