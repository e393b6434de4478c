"""The buffers that `scratch` expects of a kernel, against what torch allocates on the card."""

import json
from itertools import accumulate

import pytest
import torch

from mmfit.worker.hollow.device import hollow_device
from mmfit.worker.hollow.op_effects import Platform

pytestmark = pytest.mark.worker

INPUT = 'torch.empty(64, 128, 128, dtype=torch.{}, device="cuda")'
REDUCTIONS = [
    f'{INPUT.format(dtype)}.{call}'
    for dtype in ('bool', 'int32', 'int64', 'float16', 'bfloat16', 'float32')
    for call in (
        *('sum()', 'sum((1, 2))', 'sum(0, dtype=torch.float32)', 'sum(0, dtype=torch.float16)'),
        *('mean(0, dtype=torch.float32)', 'prod(0)', 'nansum(0)', 'count_nonzero(0)', 'any(0)'),
        *('cumsum(0)', 'cumsum(0, dtype=torch.float32)', 'cumprod(0)'),
    )
]
ON_CARD = """
import torch
peaks = []
for expression in {!r}:
    torch.cuda.reset_peak_memory_stats()
    eval(expression)
    peaks.append(torch.cuda.max_memory_allocated())
print(peaks)
"""


def hollow_peak(expression):
    with hollow_device(Platform((2, 1), (8, 6)), False) as mode:
        eval(expression, {'torch': torch})
    sizes = mode.ledger.sizes
    return max(accumulate(sizes[abs(e) - 1] * (1 if e > 0 else -1) for e in mode.ledger.events))


def test_a_reduction_first_converts_its_input_to_the_type_of_its_result(run_on_card):
    on_card = dict(zip(REDUCTIONS, json.loads(run_on_card(ON_CARD.format(REDUCTIONS)))))
    estimated = {expression: hollow_peak(expression) for expression in REDUCTIONS}
    assert estimated == pytest.approx(on_card, abs=1 << 16)
