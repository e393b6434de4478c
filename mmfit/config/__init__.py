"""Reading, editing and writing configs. Only the dialects know a generation's key names."""

from __future__ import annotations

from mmfit.config.dialects.base import Dialect
from mmfit.config.dialects.engine import EngineDialect
from mmfit.config.dialects.mmcv1 import Mmcv1Dialect
from mmfit.core.job import LoadedConfig

__all__ = ['Dialect', 'dialect_for']


def dialect_for(config: LoadedConfig) -> Dialect:
    return Mmcv1Dialect(config) if config.generation == 'mmcv1' else EngineDialect(config)
