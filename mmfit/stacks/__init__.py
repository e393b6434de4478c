"""Find or install the Python and packages that a config needs, and talk to workers there.

A stack is one generation's pinned packages (`pins`), installed once into the cache (`install`).
`provider` picks a Python with a recent torch, and `model_code` decides for each package whether the
user's copy or the stack's is imported. That makes a `Layout`; `Workers` keeps one process for each.
"""

from mmfit.core.cache_folder import cache_dir
from mmfit.stacks.workers import Worker, Workers

__all__ = ['Worker', 'Workers', 'cache_dir']
