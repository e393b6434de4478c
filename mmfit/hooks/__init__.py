"""Importing this package registers `MMFitHook` with the generation that is installed."""

from __future__ import annotations

from importlib.util import find_spec

__all__ = ['MMFitHook']

# Nothing imported here may need mmfit's own dependencies: a worker imports this package for the
# other components in it.
if find_spec('mmcv') and find_spec('mmcv.runner'):
    from mmfit.hooks.legacy import MMFitHook
else:
    from mmfit.hooks.engine import MMFitHook  # type: ignore[assignment]
