"""What a worker read besides its questions, in a form that the front can check without it."""

from __future__ import annotations

import hashlib
import os
import stat
from dataclasses import dataclass, field
from typing import Mapping

ALL_VARIABLES = '='  # stands for the list of names; no variable can be called this


@dataclass
class Inputs:
    """Each field maps a name to its state when it was first read.

    A relative path stays relative, so that it is checked in the folder of the next run.
    """

    installed: dict[str, str] = field(default_factory=dict)  # files of Python and its packages
    files: dict[str, str] = field(default_factory=dict)  # all others, found or not
    listings: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)

    def followed_by(self, later: Inputs) -> Inputs:
        return Inputs(**{kind: {**new, **vars(self)[kind]} for kind, new in vars(later).items()})

    def changed(self, environ: Mapping[str, str]) -> bool:
        """Leaves out `installed`, which is long enough to be worth checking only once a run."""
        return (
            any(variable_state(name, environ) != was for name, was in self.variables.items())
            or any(file_state(path) != was for path, was in self.files.items())
            or any(listing_state(path) != was for path, was in self.listings.items())
        )


def file_state(path: str, installed: bool = False) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return 'absent'
    if stat.S_ISDIR(status.st_mode):
        return 'folder'
    state = f'{status.st_size} {status.st_mtime_ns}'
    # A copy can keep its size and time. An installation gets new inodes in every container.
    return state if installed else f'{state} {status.st_ctime_ns} {status.st_ino}'


def listing_state(folder: str) -> str:
    try:
        return _digest(*sorted(set(os.listdir(folder)) - {'__pycache__'}))
    except (OSError, ValueError):
        return 'absent'


def variable_state(name: str, environ: Mapping[str, str]) -> str:
    """A digest, because the value may be a secret."""
    if name == ALL_VARIABLES:
        return _digest(*sorted(environ))
    return _digest(name, environ[name]) if name in environ else 'absent'


def _digest(*texts: str) -> str:
    return hashlib.sha256(os.fsencode('\0'.join(texts))).hexdigest()[:32]
