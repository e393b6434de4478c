"""How a package's tools/test.py is run, and what it does for test-time augmentation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping


@dataclass(frozen=True)
class Testing:
    script: str = 'tools/test.py'
    distributed_script: str = 'tools/dist_test.sh'
    tta_flag: str = '--tta'  # empty where it has none
    # In mmengine, for a config that has no `tta_model`. The script then supplies a flip as well.
    default_tta_model: Mapping[str, Any] | None = None
    # In mmcv 1.x.
    metric_flag: str = '--eval'
    tta_ratios: tuple[float, ...] = ()  # that `tta_flag` gives the pipeline's second step
