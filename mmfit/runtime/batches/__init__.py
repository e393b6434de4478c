"""The worst batch that a config's real pipeline can produce.

`choice` takes `real` samples where `own_data` finds that synthetic ones cannot stand for the
dataset. Otherwise no dataset is needed:

1. `transforms` builds the config's pipeline, and `datasets` feeds it records of synthetic `images`
   in the sizes of the real dataset's extremes. `mmfit.tasks` writes their ground truth.
2. `pipeline_search` runs one transform at a time as `random_draws` sets each draw to its ends, and
   carries the largest results on. `stock` lists shortcuts for the transforms that it knows.
3. `assembly` picks the results that pad each other the most, fills them with objects as
   `object_counts` says and collates them.
   `augments` pins what the model itself draws at random.

How mmcv 1.x and mmengine differ in building, feeding and collating is in `frameworks`.
"""

from mmfit.runtime.batches.assembly import WorstBatch
from mmfit.runtime.batches.augments import largest_augments
from mmfit.runtime.batches.choice import forget_datasets, worst_batches

__all__ = ['WorstBatch', 'forget_datasets', 'largest_augments', 'worst_batches']
