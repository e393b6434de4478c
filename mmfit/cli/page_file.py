"""Where --html writes. Checked before the work starts, and written whole or not at all."""

from __future__ import annotations

import os
from pathlib import Path

from mmfit.core.atomic import write_whole
from mmfit.core.config_file import SUFFIXES
from mmfit.core.errors import MMFitError
from mmfit.report.page import SIGNATURE


def page_path(name: str, force: bool) -> Path:
    """Only an earlier report is replaced without `force`, and a config never is."""
    path = Path(os.path.realpath(os.path.expanduser(name)))
    if path.suffix.lower() in SUFFIXES:
        raise MMFitError(f'--html {name} is named like a config.', 'Name it like report.html.')
    if path.exists() and not path.is_file():
        raise MMFitError(f'--html {name} is not a file.', 'Give a file name, such as report.html.')
    if not path.parent.is_dir():
        raise MMFitError(
            f'Cannot write {name}: there is no folder {path.parent}.',
            'Create the folder, or give --html another path.',
        )
    if not os.access(path.parent, os.W_OK):
        raise MMFitError(f'Cannot write {name}: permission denied.', 'Give --html another path.')
    if path.exists() and not force and not _is_replaceable(path):
        raise MMFitError(
            f'{name} exists and is not an mmfit report.',
            'Pass --force to overwrite it, or give --html another path.',
        )
    return path


def write_page(path: Path, page: str) -> None:
    try:
        write_whole(path, page)
    except MMFitError as error:
        raise MMFitError(error.cause, 'Give --html another path.') from error


def _is_replaceable(path: Path) -> bool:
    with path.open(encoding='utf-8', errors='replace') as file:
        return file.read(len(SIGNATURE)) in ('', SIGNATURE)
