"""Put a fitted config on disk whole or not at all, and never over something of the user's."""

from __future__ import annotations

import os
import secrets
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterable, Iterator

from mmfit.errors import MMFitError
from mmfit.worker.config_text import SUFFIXES

_ELSEWHERE = 'Name another file with -o.'


def default_output(config: Path) -> Path:
    """Beside the config, unless that is inside an installed package."""
    suffix = config.suffix if config.suffix in SUFFIXES else '.py'
    folder = Path() if '.mim' in config.parts else config.parent
    return folder / f'{config.stem}_fit{suffix}'


def check_destination(output: Path, inputs: Iterable[Path], *, force: bool) -> None:
    """Refuse now what would otherwise be refused after the search."""
    try:
        if output.is_dir():
            raise MMFitError(f'{output} is a folder.', 'Give -o the name of a file.')
        if output.suffix not in SUFFIXES:
            raise MMFitError(
                f'The frameworks cannot load a config named {output.name}.',
                'Give -o a name that ends in .py, .yaml, .yml or .json.',
            )
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise MMFitError(f'{output} is the config itself or one of its bases.', _ELSEWHERE)
        if os.path.lexists(output) and not force:
            raise _exists(output)
        if not output.parent.is_dir():
            raise MMFitError(
                f'Cannot write {output}: there is no folder {output.parent}.',
                'Create it, or name another file with -o.',
            )
    except OSError as error:
        raise _unwritable(output, error) from error


@contextmanager
def drafted(output: Path, text: str) -> Iterator[Path]:
    """`text` in a passing file beside `output`, where its relative `_base_` holds too."""
    draft = output.with_name(f'mmfit_draft_{secrets.token_hex(4)}{output.suffix}')
    try:
        try:
            with draft.open('xb') as file:
                file.write(text.encode('utf-8'))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise _unwritable(output, error) from error
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


def publish(draft: Path, output: Path, *, force: bool) -> None:
    try:
        if force or not _link(draft, output):
            os.replace(draft, output)
    except FileExistsError:
        raise _exists(output) from None
    except OSError as error:
        raise _unwritable(output, error) from error


def _link(draft: Path, output: Path) -> bool:
    """Unlike a rename, a link fails if the file has appeared meanwhile. False without links."""
    try:
        os.link(draft, output)
    except OSError:
        if os.path.lexists(output):
            raise FileExistsError(output) from None
        return False
    return True


def _exists(output: Path) -> MMFitError:
    return MMFitError(f'{output} already exists.', 'Pass --force to replace it, or -o FILE.')


def _unwritable(output: Path, error: OSError) -> MMFitError:
    return MMFitError(f'Cannot write {output}: {error.strerror or error}.', _ELSEWHERE)
