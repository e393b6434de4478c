"""The worst batch that a config's real pipeline can produce, with no dataset on disk."""

from mmfit.runtime.batches.augments import largest_augments
from mmfit.runtime.batches.worst import WorstBatch, worst_batches

__all__ = ['WorstBatch', 'largest_augments', 'worst_batches']
