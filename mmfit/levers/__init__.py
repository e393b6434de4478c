"""The remedies, one file each. Each module ends with a `LEVER` (see `base`)."""

LEVER_NAMES = (
    'batch',
    'accumulate',
    'lr',
    'amp',
    'checkpoint',
    'assign-on-cpu',
    'val-batch',
    'workers',
    'val-cap',
    'freeze',
    'train-size',
)
RESULT_CHANGING = frozenset({'val-cap', 'freeze', 'train-size'})
