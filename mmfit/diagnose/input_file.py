"""Opens what the user passed and tells a config from a log."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from itertools import chain
from typing import IO, Iterator

from mmfit.core.errors import MMFitError
from mmfit.data.survey import progress_line
from mmfit.diagnose.configs import SUFFIXES, ConfigText, diagnose_config
from mmfit.diagnose.diagnosis import Diagnosis
from mmfit.diagnose.logs import diagnose_log
from mmfit.diagnose.request import Request
from mmfit.diagnose.scan import Scan
from mmfit.diagnose.stream import MOST_CONFIG_BYTES, blocks

# mmcv's .log.json and mmengine's scalars hold one object a line.
_JSON_LINES = re.compile(rb'\{.*\}\s*\n\{"|\{"env_info"')


def diagnose_file(request: Request) -> Diagnosis:
    request.check_output()
    with _opened(request) as stream:
        path = request.path
        if path and path.suffix.lower() in SUFFIXES and path.is_file():
            content = stream.read(MOST_CONFIG_BYTES + 1)
            if not _JSON_LINES.match(content):
                source = ConfigText(content, request.name, path.suffix.lower())
                return diagnose_config(source, request)
            stream.seek(0)
        text = _reported(blocks(stream, request.name), stream, request)
        start = next(text)
        scan = Scan(chain([start], text))
    if scan.size <= MOST_CONFIG_BYTES and not any(scan.signs.values()) and not scan.has_run:
        source_found = _unnamed_config(start, request.name)
        if source_found:
            return diagnose_config(source_found, request)
    return diagnose_log(scan, request)


@contextlib.contextmanager
def _opened(request: Request) -> Iterator[IO[bytes]]:
    if request.path is None:
        yield sys.stdin.buffer
        return
    if request.path.is_dir():
        raise MMFitError(f'{request.path} is a folder.', 'Pass the .log file of the run.')
    try:
        stream = request.path.open('rb')
    except OSError as error:
        cause = f'Cannot read {request.path}: {error.strerror}.'
        raise MMFitError(cause, 'Check the path, or pass - to read standard input.') from None
    with stream:
        yield stream


def _reported(text: Iterator[bytes], stream: IO[bytes], request: Request) -> Iterator[bytes]:
    size = os.path.getsize(request.path) if request.path else 0
    name = request.name if request.path else 'standard input'
    for block in text:
        request.progress(progress_line(name, stream.tell(), size) if size else f'Reading {name}')
        yield block


def _unnamed_config(content: bytes, name: str) -> ConfigText | None:
    """A config that came through a pipe, or under an odd name."""
    for suffix in ('.py', '.yaml'):
        with contextlib.suppress(MMFitError):
            source = ConfigText(content, name, suffix)
            if source.settings():
                return source
    return None
