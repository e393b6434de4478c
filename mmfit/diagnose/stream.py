"""Turns a log, however it was saved, into blocks of plain lines without holding all of it."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib
from itertools import chain
from typing import IO, Any, Iterable, Iterator

from mmfit.core.errors import MMFitError
from mmfit.core.text import decode_file

BLOCK_BYTES = 2 * 2**20
LONGEST_LINE = 2**20  # a longer one is read in pieces
MOST_CONFIG_BYTES = 2**20  # a whole dumped config is some tens of KiB

_ESCAPES = re.compile(
    rb'\x1b(?:(?:\[[0-9;]{0,32}m\x1b){0,4}\[[0-9;?]{0,32}[A-Za-z]|\][^\x07\n]{0,256}\x07|\(B)'
)
_CONTROLS = bytes(set(range(1, 32)) - set(b'\a\b\t\n\f\r\x1b'))
_ARCHIVES = (b'PK\x03\x04', b'\xfd7zXZ', b'\x28\xb5\x2f\xfd', b'7z\xbc\xaf', b'Rar!', b'BZh9')


def blocks(stream: IO[bytes], name: str) -> Iterator[bytes]:
    """Whole lines in an ASCII-compatible encoding, ended by \\n and free of colour codes."""
    source = io.BufferedReader(stream)  # type: ignore[arg-type, type-var, unused-ignore]
    pieces = _unpacked(source, name)
    first = next(pieces, b'')
    wide = _wide_encoding(first)
    pieces = chain([first], pieces)
    if wide:
        pieces = (text.encode() for text in codecs.iterdecode(pieces, wide, 'replace'))
    seen_text = False
    for block in map(_plain, _whole_lines(pieces)):
        if not seen_text and block.strip():
            _refuse_binary(block, name)
            seen_text = True
        yield block
    if not seen_text:
        raise MMFitError(f'{name} is empty.', "Pass the job's log, or slurm's output for it.")


def decode(content: bytes) -> str:
    """Text in no known encoding is mostly UTF-8 that was cut inside a character."""
    text, _, encoding = decode_file(content)
    return content.decode('utf-8', 'replace') if encoding == 'latin-1' else text


def _unpacked(source: io.BufferedReader[Any], name: str) -> Iterator[bytes]:
    head = source.peek()  # a pipe cannot seek
    if head.startswith(_ARCHIVES):
        raise MMFitError(
            f'{name} is an archive or a checkpoint, not a log.',
            'Pass plain text or gzip, or unpack it into `mmfit diagnose -`.',
        )
    if not head.startswith(b'\x1f\x8b'):
        yield from iter(lambda: source.read(BLOCK_BYTES), b'')
        return
    unzipped, gathered = gzip.GzipFile(fileobj=source), bytearray()
    try:
        # read1, because read() drops what it has unpacked when the file ends early.
        for piece in iter(lambda: unzipped.read1(2**18), b''):
            gathered += piece
            if len(gathered) >= BLOCK_BYTES:
                yield bytes(gathered)
                gathered.clear()
    except EOFError:
        pass  # the job died while it was writing
    except (gzip.BadGzipFile, zlib.error) as error:
        raise MMFitError(
            f'{name} is a damaged gzip file: {error}.',
            'Copy it again, or pipe what `gzip -dc` can save of it into `mmfit diagnose -`.',
        ) from None
    yield bytes(gathered)


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return 'utf-32'
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return 'utf-16'
    # With no mark, ASCII text in UTF-16 has a zero in every other byte.
    even, odd = start[:2000:2], start[1:2000:2]
    for zeros, letters, encoding in ((odd, even, 'utf-16-le'), (even, odd, 'utf-16-be')):
        if zeros.count(0) > 0.6 * len(zeros) and letters.count(0) < 0.1 * len(letters):
            return encoding
    return None


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    text = b''
    for piece in filter(None, pieces):
        # A \r at the very end may be half of a \r\n.
        end = max(text.rfind(b'\n'), text.rfind(b'\r', 0, -1)) + 1
        if len(text) - end > LONGEST_LINE:
            end = len(text) - 4096
        if end:
            yield text[:end]
        text = text[end:] + piece
    yield text


def _plain(block: bytes) -> bytes:
    # Network file systems leave runs of zeros, and PowerShell's >> appends UTF-16 to any file.
    if b'\0' in block:
        block = block.replace(b'\0', b'')
    if b'\r\r\n' in block[:65536]:  # CRLF that Windows has translated once more
        block = block.replace(b'\r\r\n', b'\n')
    if b'\r' in block:
        block = block.replace(b'\r\n', b'\n').replace(b'\r', b'\n')
    if b'\xa0' in block:  # text copied from a web page has no-break spaces
        block = block.replace('\xa0'.encode(), b' ')
    if b'\x1b' in block:
        block = _without_escapes(block)
    return block[3:] if block.startswith(codecs.BOM_UTF8) else block


def _without_escapes(block: bytes) -> bytes:
    # A logger repeats a few codes, which plain replacement removes much faster than a pattern.
    for _ in range(4):
        code = _ESCAPES.search(block)
        if code is None:
            return block
        block = block.replace(code[0], b'')
    return _ESCAPES.sub(b'', block)


def _refuse_binary(block: bytes, name: str) -> None:
    sample = block[:8192]
    if len(sample) - len(sample.translate(None, _CONTROLS)) > 0.02 * len(sample):
        raise MMFitError(
            f'{name} is a binary file, not a log or a config.',
            "Pass the job's .log file, slurm's output, or the config.",
        )
