"""The graded levers, in the order in which they are applied after the batch is set."""

from mmfit.levers import (
    amp,
    assign_on_cpu,
    checkpoint,
    freeze,
    train_size,
    val_batch,
    val_cap,
    workers,
)

_MODULES = (amp, checkpoint, assign_on_cpu, val_batch, workers, val_cap, freeze, train_size)

LEVERS = {module.LEVER.name: module.LEVER for module in _MODULES}
