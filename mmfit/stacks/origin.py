"""Trace a Config object back to its files, which is where its recipe is named."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from mmfit.core.difference import edits_between
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.stacks.workers import Workers


def adopt_with_origin(workers: Workers, config: Any) -> LoadedConfig:
    """`config` as it is now, with what was changed since it was read as its overrides.

    `path` stays None: the object is the input, so nothing is written beside the file.
    """
    adopted = workers.adopt(config)
    filename = getattr(config, 'filename', None)
    if not isinstance(filename, str) or not os.path.isfile(filename):
        return adopted
    try:
        read = workers.load(filename)
    except MMFitError:
        return adopted
    overrides = tuple(edits_between(read.tree, adopted.tree))
    return replace(adopted, files=read.files, overrides=overrides)
