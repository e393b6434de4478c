"""Config files: which names are one, how large one may be, and reading its text."""

from __future__ import annotations

import ast
import difflib
import os
from pathlib import Path

from mmfit.core.errors import MMFitError
from mmfit.core.text import decode_file
from mmfit.core.tree import KeyPath

STYLES = {'.py': 'python', '.yaml': 'yaml', '.yml': 'yaml', '.json': 'json'}
SUFFIXES = tuple(STYLES)
# Far above real use: a whole dumped config is some tens of KiB.
LARGEST_FILE_MIB = 16
MOST_NESTING = 100
MOST_VALUES = 1_000_000  # with every YAML alias spelled out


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
    """The text with plain newlines, and why the frameworks would fail on its encoding, or ''."""
    try:
        content = Path(file).read_bytes()
    except OSError as error:
        raise MMFitError(
            f'Cannot read {file}: {error.strerror}.', 'Check its permissions.'
        ) from error
    text, mark, encoding = decode_file(content)
    if '\0' in text:
        raise MMFitError(f'{file} is not a text file.', 'Pass the training config.')
    if encoding != 'utf-8':
        fault = 'is saved as UTF-16' if mark else 'is not saved as UTF-8'
    else:
        yaml_copes = file.endswith(('.yaml', '.yml'))
        fault = 'starts with a byte order mark' if mark and not yaml_copes else ''
    return text.replace('\r\n', '\n').replace('\r', '\n'), fault


def assigned_path(node: ast.AST, computed_key: str | int) -> KeyPath:
    """`cfg.data['train'].batch_size` in a Python config as a path; () for other expressions."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute):
        return (*assigned_path(node.value, computed_key), node.attr)
    if isinstance(node, ast.Subscript):
        keys = (each.value for each in ast.walk(node.slice) if isinstance(each, ast.Constant))
        key = next((key for key in keys if isinstance(key, (str, int))), computed_key)
        return (*assigned_path(node.value, computed_key), key)
    return ()
