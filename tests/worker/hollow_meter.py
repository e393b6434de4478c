"""A hollow device whose allocated bytes a test can read."""

from contextlib import contextmanager
from itertools import accumulate

from mmfit.worker.hollow.device import hollow_device, move_to_device
from mmfit.worker.hollow.op_effects import Platform


class Meter:
    def __init__(self, mode):
        self.mode = mode

    def levels(self):
        ledger = self.mode.ledger
        ledger.settle()
        changes = (ledger.sizes[abs(e) - 1] * (1 if e > 0 else -1) for e in ledger.events)
        return [0, *accumulate(changes)]

    now = property(lambda self: self.levels()[-1])
    peak = property(lambda self: max(self.levels()))


@contextmanager
def device(model=None, version=(2, 1), amp=False):
    with hollow_device(Platform(version, (8, 0)), amp) as mode:
        if model is not None:
            move_to_device(model, mode)
        yield Meter(mode)
