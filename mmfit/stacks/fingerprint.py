"""A digest of the code that a worker is set up with, made without starting one."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import Iterator

from mmfit.stacks.environment import is_installation
from mmfit.stacks.layout import MMFIT_FOLDER, Layout, module_name

_IMPORT = re.compile(rb'^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))', re.MULTILINE)
# Projects keep these beside their code. They can be huge, and mmfit itself writes to some.
_NOT_CODE = frozenset({'configs', 'data', 'work_dirs', 'checkpoints', '__pycache__'})
_INSTALLS = ('-info', '.egg', '.egg-link', '.so', '.pyd')
_DEEPEST_WITHOUT_CODE = 3


def fingerprint(layout: Layout) -> str:
    digest = hashlib.sha256()
    for fact in _facts(layout):
        digest.update(fact.encode('utf-8', 'surrogateescape') + b'\0')
    return digest.hexdigest()


def _facts(layout: Layout) -> Iterator[str]:
    yield from (layout.environment.python, layout.environment.version, *layout.hidden)
    yield repr((layout.stacks, layout.modules, layout.roots, layout.own_imports))
    yield repr((layout.script, layout.script_cwd))
    for environment in (layout.environment, layout.lender):
        for folder in filter(is_installation, map(Path, environment.path)):
            # Each distribution's metadata folder has its version in its name.
            yield from (entry.name for entry in _entries(folder) if entry.name.endswith(_INSTALLS))
    for file in _code_files(layout):
        try:
            status = os.stat(file)
        except OSError:
            continue
        yield f'{file} {status.st_size} {status.st_mtime_ns}'


def _code_files(layout: Layout) -> Iterator[str]:
    """mmfit, the model code, and the modules of the user's projects that those import."""
    yield from _python_files(MMFIT_FOLDER)
    projects = [
        folder
        for folder in dict.fromkeys([*layout.roots, *map(Path, layout.lender.path)])
        if not is_installation(folder) and not os.path.exists(folder / 'os.py')
    ]
    # A stack's name says what it holds, and the provider has checked that it does.
    pending = [place for place in layout.modules if place.parent not in layout.stacks]
    seen = {'mmfit', *map(module_name, layout.modules)}
    for place in pending:
        follow = not is_installation(place.parent)
        for file in _python_files(place):
            yield file
            for name in sorted(_imported_names(file) - seen) if follow else ():
                seen.add(name)
                places = (folder / end for folder in projects for end in (name, f'{name}.py'))
                pending.extend(filter(os.path.exists, places))


def _imported_names(file: str) -> set[str]:
    try:
        source = Path(file).read_bytes()
    except OSError:
        return set()
    listed = (part for match in _IMPORT.findall(source) for part in b''.join(match).split(b','))
    names = (re.match(rb'\s*(\w+)', part) for part in listed)
    return {name.group(1).decode() for name in names if name}


def _python_files(place: Path | str, barren_levels: int = 0) -> Iterator[str]:
    if os.path.isfile(place):
        yield str(place)
        return
    entries = _entries(place)
    files = [entry.path for entry in entries if entry.name.endswith('.py')]
    yield from files
    barren_levels = 0 if files else barren_levels + 1
    if barren_levels < _DEEPEST_WITHOUT_CODE:
        for entry in entries:
            if _may_hold_code(entry):
                yield from _python_files(entry.path, barren_levels)


def _may_hold_code(entry: os.DirEntry[str]) -> bool:
    # Not only identifiers: importlib accepts projects.XDecoder-v2, and people use that.
    if '.' in entry.name or not os.path.isdir(entry):
        return False
    if entry.name in _NOT_CODE:
        return entry.name != 'configs' and os.path.isfile(os.path.join(entry, '__init__.py'))
    links_upwards = entry.is_symlink() and (
        Path(entry.path).resolve() in Path(os.path.dirname(entry.path), '_').resolve().parents
    )
    return not links_upwards


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []
