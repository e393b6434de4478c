"""mmfit's model of the caching allocator against the real one."""

import contextlib
import random

import pytest
import torch

from mmfit.core.units import MIB
from mmfit.estimation.allocator import Allocator

pytestmark = pytest.mark.in_stack('card-mmengine')


def test_the_model_reserves_splits_and_runs_out_as_torch_does(card):
    assert torch.cuda.memory_reserved() == 0
    card.resize(600)
    model, chance, live, refused = Allocator(600 * MIB), random.Random(0), [], 0
    for _ in range(3000):
        if live and chance.random() < 0.45:
            model.free(live.pop(chance.randrange(len(live)))[0])
        else:
            size = int(2 ** chance.uniform(8, 27.5))
            live.append([model.allocate(size)])
            with contextlib.suppress(torch.cuda.OutOfMemoryError):
                live[-1].append(torch.empty(size, dtype=torch.uint8, device='cuda'))
            if live[-1][0] is None:
                assert live.pop() == [None]
                refused += 1
        real = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
        assert (model.allocated, model.reserved) == real
    assert refused > 10
