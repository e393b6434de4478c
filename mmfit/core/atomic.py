"""Put a file on disk whole or not at all."""

from __future__ import annotations

import os
import secrets
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from mmfit.core.errors import MMFitError

ELSEWHERE = 'Name another file with -o.'


def write_whole(output: Path, content: str | bytes) -> None:
    with drafted(output, content) as draft:
        publish(draft, output, force=True)


@contextmanager
def drafted(output: Path, content: str | bytes) -> Iterator[Path]:
    """`content` in a passing file beside `output`, where its relative `_base_` holds too."""
    draft = output.with_name(f'mmfit_draft_{secrets.token_hex(4)}{output.suffix}')
    try:
        try:
            with draft.open('xb') as file:
                file.write(content.encode('utf-8') if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise unwritable(output, error) from error
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


def publish(draft: Path, output: Path, *, force: bool) -> None:
    try:
        if force or not _link(draft, output):
            os.replace(draft, output)
    except FileExistsError:
        raise already_exists(output) from None
    except OSError as error:
        raise unwritable(output, error) from error


def _link(draft: Path, output: Path) -> bool:
    """Unlike a rename, a link fails if the file has appeared meanwhile. False without links."""
    try:
        os.link(draft, output)
    except OSError:
        if os.path.lexists(output):
            raise FileExistsError(output) from None
        return False
    return True


def already_exists(output: Path) -> MMFitError:
    return MMFitError(f'{output} already exists.', 'Pass --force to replace it, or -o FILE.')


def unwritable(output: Path, error: OSError) -> MMFitError:
    return MMFitError(f'Cannot write {output}: {error.strerror or error}.', ELSEWHERE)
