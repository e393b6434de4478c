"""Everything in a config that counts iterations."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Iterator

from mmfit.job import LoadedConfig
from mmfit.tree import Edit


@dataclass(frozen=True)
class Scale:
    factor: Fraction
    old_window: int = 1
    new_window: int = 1


def rescaled(config: LoadedConfig, by_iteration: bool, scale: Scale) -> Iterator[Edit]:
    raise NotImplementedError
