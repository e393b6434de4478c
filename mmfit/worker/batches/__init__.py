"""The worst batch that a config's real pipeline can produce, with no dataset on disk."""

from mmfit.worker.batches.augments import largest_augments
from mmfit.worker.batches.question import describe
from mmfit.worker.batches.worst import WorstBatch, worst_batches

__all__ = ['WorstBatch', 'describe', 'largest_augments', 'worst_batches']
