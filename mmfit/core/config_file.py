"""Read config files as people really save them, within limits."""

from __future__ import annotations

import codecs
import difflib
import os
from pathlib import Path

from mmfit.core.errors import MMFitError

SUFFIXES = ('.py', '.yaml', '.yml', '.json')
LARGEST_FILE_MIB = 16

_MARKED_ENCODINGS = (
    (codecs.BOM_UTF8, 'utf-8-sig'),
    (codecs.BOM_UTF16_LE, 'utf-16'),
    (codecs.BOM_UTF16_BE, 'utf-16'),
)
# Windows editors save in the local code page. Latin-1 accepts anything, so it is last.
_PLAIN_ENCODINGS = ('utf-8', 'gb18030', 'latin-1')
ENCODING_FAULTS = {
    'utf-8-sig': 'starts with a byte order mark',
    'utf-16': 'is saved as UTF-16',
    'gb18030': 'is not saved as UTF-8',
    'latin-1': 'is not saved as UTF-8',
}


def check_config_file(file: Path, name: str) -> None:
    """Refuse at once what cannot be a config. `name` is how the user knows the file."""
    if os.path.isdir(file):
        raise MMFitError(f'{name} is a folder.', 'Pass the config file itself.')
    if not os.path.isfile(file):
        raise MMFitError(f'{name} does not exist.', suggest_file(file) or 'Check the path.')
    if file.suffix not in SUFFIXES and file.suffix.lower() in SUFFIXES:
        raise MMFitError(
            f'{name} ends in {file.suffix}, which the frameworks do not read.',
            f'Rename it to end in {file.suffix.lower()}.',
        )
    if file.suffix not in SUFFIXES:
        raise MMFitError(
            f'{name} is not a config: those end in .py, .yaml, .yml or .json.',
            "For a log or another trainer's settings, use `mmfit diagnose FILE`.",
        )
    size = file.stat().st_size
    if size > LARGEST_FILE_MIB * 2**20:
        raise MMFitError(
            f'{name} is {size / 2**20:.0f} MiB, and the limit for a config is '
            f'{LARGEST_FILE_MIB} MiB.',
            'Pass the training config, not a data file.',
        )


def stock_configs(package: Path) -> Path:
    """The folder that `package::` stands for."""
    in_wheel, in_checkout = package / '.mim' / 'configs', package.parent / 'configs'
    return in_checkout if in_checkout.is_dir() and not in_wheel.is_dir() else in_wheel


def suggest_file(missing: Path) -> str:
    try:
        names = [name for name in os.listdir(missing.parent) if name.endswith(SUFFIXES)]
    except OSError:
        return ''
    close = difflib.get_close_matches(missing.name, names, n=1, cutoff=0.8)
    return f'Did you mean {close[0]}?' if close else ''


def read_config_text(file: str) -> tuple[str, str]:
    """The text with plain newlines, and the encoding that it was in."""
    try:
        content = Path(file).read_bytes()
    except OSError as error:
        raise MMFitError(
            f'Cannot read {file}: {error.strerror}.', 'Check its permissions.'
        ) from error
    marked = [encoding for mark, encoding in _MARKED_ENCODINGS if content.startswith(mark)]
    for encoding in (*marked, *_PLAIN_ENCODINGS):
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if '\0' not in text:
            return text.replace('\r\n', '\n').replace('\r', '\n'), encoding
    raise MMFitError(f'{file} is not a text file.', 'Pass the training config.')
