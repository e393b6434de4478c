"""The messages between the front and a worker: one line of JSON each.

request  {"version", "question", "arguments", "cwd"}
stage    {"version", "stage"}, any number of times before the reply
reply    {"version", "answer"} or {"version", "error": {"type", "cause", "remedy", "traceback"}},
         and with either, what `worker.recorder` saw: {"inputs", "undeclared_code"},
         and {"fixed"}: the arguments for whose other values it takes a new process
"""

from __future__ import annotations

import json
from typing import Any

from mmfit.core.errors import MMFitError
from mmfit.core.tree import decode_object, encode

VERSION = 1
# A site-packages hook can print before the worker takes its standard output away.
_MARK = b'\x1emmfit '


def pack(message: dict[str, Any]) -> bytes:
    text = json.dumps(encode({'version': VERSION, **message}), separators=(',', ':'))
    return _MARK + text.encode('ascii') + b'\n'


def is_message(line: bytes) -> bool:
    return _MARK in line and line.endswith(b'\n')


def unpack(line: bytes) -> dict[str, Any]:
    message = json.loads(line.partition(_MARK)[2], object_hook=decode_object)
    if message.get('version') != VERSION:
        raise MMFitError(
            f'The two halves of mmfit speak protocols {VERSION} and {message.get("version")}.',
            'mmfit was upgraded while this program ran. Start it again.',
        )
    return message
