"""Estimate the memory of an OpenMMLab training job and write a config that fits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mmfit.core.errors import MMFitError
from mmfit.core.kernels import kernel

if TYPE_CHECKING:
    from mmfit.api import compare, estimate, fit

__version__ = '0.1.0'
__all__ = ['MMFitError', 'compare', 'estimate', 'fit', 'kernel']


def __getattr__(name: str) -> Any:
    # The worker imports this package in environments that lack the front's dependencies.
    if name in ('compare', 'estimate', 'fit'):
        from mmfit import api

        return getattr(api, name)
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
