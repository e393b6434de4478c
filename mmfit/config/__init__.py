"""Reading, editing and writing configs.

A config is plain data and is never changed in place. Its `Dialect` answers questions about it and
returns the edits for a wish such as "batch 4". `recipe/` keeps the training equivalent when the
batch changes, and `writer/` turns the edits into a child config.
"""

from __future__ import annotations

from mmfit.config.dialects.base import Dialect
from mmfit.config.dialects.engine import EngineDialect
from mmfit.config.dialects.mmcv1 import Mmcv1Dialect
from mmfit.core.job import Generation, LoadedConfig

__all__ = ['DIALECTS', 'Dialect', 'dialect_for']

DIALECTS: dict[Generation, type[Dialect]] = {'mmengine': EngineDialect, 'mmcv1': Mmcv1Dialect}


def dialect_for(config: LoadedConfig) -> Dialect:
    return DIALECTS[config.generation](config)
