"""Where mmfit keeps what it can make again."""

from __future__ import annotations

import os
import sys
from pathlib import Path


def cache_dir() -> Path:
    """The cache folder, which may not exist yet."""
    chosen = os.environ.get('MMFIT_CACHE')
    if chosen:
        return Path(chosen).expanduser().absolute()
    base = os.environ.get('LOCALAPPDATA' if sys.platform == 'win32' else 'XDG_CACHE_HOME')
    return (Path(base) if base else Path.home() / '.cache').absolute() / 'mmfit'
