"""The files and folders that a dataset's config names, whatever its keys are called."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any, Iterator

from mmfit.core.tree import walk

_PATH_KEY = re.compile(r'file|dir|root|path|prefix|folder|split|^(data|ann|img|image|video)s?$')
_STEPS_KEY = re.compile(r'pipeline|transform')


@dataclass(frozen=True)
class Places:
    named: tuple[str, ...]
    found: tuple[str, ...]  # those of them that exist, less roots whose folders are named too
    folders: tuple[str, ...]  # that hold any of the data


def places_of(dataset: Any) -> Places:
    named: list[str] = []
    found: list[str] = []
    roots: list[str] = []
    for path, node in walk(dataset):
        if 'type' not in node or any(_STEPS_KEY.search(str(key)) for key in path):
            continue
        root = node['data_root'] if isinstance(node.get('data_root'), str) else ''
        written = [text for key in node if key != 'data_root' for text in _paths(key, node[key])]
        under_root = [os.path.join(root, text) for text in written]
        named += [*under_root, *filter(None, [root])]
        own = _existing(*under_root, *written)
        roots += _existing(root)
        found += own if any(map(os.path.isdir, own)) else [*own, *_existing(root)]
    folders = (each if os.path.isdir(each) else os.path.dirname(each) for each in found + roots)
    return Places(*(tuple(dict.fromkeys(each)) for each in (named, found, folders)))


def _paths(key: Any, value: Any, is_path: bool = False) -> Iterator[str]:
    is_path = is_path or bool(_PATH_KEY.search(str(key)))
    if isinstance(value, str):
        if value and (is_path or '/' in value) and key not in ('backend', 'type'):
            yield value
    elif isinstance(value, (list, tuple)) and is_path:
        yield from (text for item in value for text in _paths(key, item, True))
    elif isinstance(value, dict) and is_path and 'type' not in value:
        yield from (text for name in value for text in _paths(name, value[name], True))


def _existing(*paths: str) -> list[str]:
    expanded = map(os.path.expanduser, filter(None, paths))
    return [os.path.normpath(path) for path in expanded if os.path.exists(path)]
