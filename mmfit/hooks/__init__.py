"""The part of mmfit that runs inside training. Importing it registers `MMFitHook`.

`engine` and `legacy` turn each generation's callbacks into calls on a rank's `monitor`. Before the
first iteration, rank 0 runs the `check`: an estimate and, on a real GPU, `trial` steps. Every rank
acts on its `verdict`, and in mmengine a plan can `rebuild` the runner. From then on the `watcher`
follows memory, and an out-of-memory error is explained on its way out.
"""

from __future__ import annotations

from importlib.util import find_spec

__all__ = ['MMFitHook']

# Nothing imported here may need mmfit's own dependencies: a worker imports this package for the
# other components in it.
if find_spec('mmcv') and find_spec('mmcv.runner'):
    from mmfit.hooks.legacy import MMFitHook
else:
    from mmfit.hooks.engine import MMFitHook  # type: ignore[assignment]
