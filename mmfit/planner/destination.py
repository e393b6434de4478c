"""Where a fitted config goes: never over something of the user's."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterable

from mmfit.config.writer.child import output_style
from mmfit.core.atomic import ELSEWHERE, already_exists, unwritable
from mmfit.core.config_file import SUFFIXES
from mmfit.core.errors import MMFitError


def default_output(config: Path, for_testing: bool = False) -> Path:
    """Beside the config, unless that is inside an installed package."""
    suffix = config.suffix if config.suffix in SUFFIXES else '.py'
    folder = Path() if '.mim' in config.parts else config.parent
    return folder / f'{config.stem}_fit{"_test" * for_testing}{suffix}'


def check_destination(output: Path, inputs: Iterable[Path], *, force: bool) -> None:
    """Refuse now what would otherwise be refused after the search."""
    try:
        if output.is_dir():
            raise MMFitError(f'{output} is a folder.', 'Give -o the name of a file.')
        output_style(output)  # raises for a suffix that has none
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise MMFitError(f'{output} is the config itself or one of its bases.', ELSEWHERE)
        if os.path.lexists(output) and not force:
            raise already_exists(output)
        if not output.parent.is_dir():
            raise MMFitError(
                f'Cannot write {output}: there is no folder {output.parent}.',
                'Create it, or name another file with -o.',
            )
    except OSError as error:
        raise unwritable(output, error) from error
