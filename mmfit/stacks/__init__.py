"""Find or install the Python and packages that a config needs, and talk to workers there."""

from mmfit.stacks.cache import cache_dir
from mmfit.stacks.workers import Worker, Workers

__all__ = ['Worker', 'Workers', 'cache_dir']
