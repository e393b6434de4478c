"""Ordinary tests inside a process on the card."""

import os
import subprocess
import sys

import pytest
import torch
from mmcv.ops import nms

pytestmark = pytest.mark.in_stack('card-mmengine', 'card-mmcv1')


def test_a_test_can_resize_its_card(card):
    card.resize(100, device=1)
    card.set_capability(7, 5)
    totals = [torch.cuda.get_device_properties(device).total_memory >> 20 for device in range(2)]
    assert (totals, torch.cuda.mem_get_info(1)[0] >> 20) == ([24576, 100], 100)
    assert torch.cuda.get_device_capability() == (7, 5)
    torch.empty(200 << 20, dtype=torch.uint8, device=0)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        torch.empty(200 << 20, dtype=torch.uint8, device=1)

    card.reset()
    assert torch.cuda.max_memory_reserved() == 0
    assert torch.cuda.get_device_properties(1).total_memory >> 20 == 24576


def test_mmcvs_ops_give_values(card):
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 11], [20, 20, 30, 30]]).cuda()
    assert nms(boxes, torch.tensor([0.1, 0.9, 0.5]).cuda(), 0.5)[1].tolist() == [1, 2]


@pytest.mark.in_stack('card-mmengine')
def test_a_child_process_can_be_kept_off_the_card():
    code = (
        'import ctypes as c; n = c.c_int(); c.CDLL(None).cudaGetDeviceCount(c.byref(n)); print(n)'
    )
    for hidden, count in (({}, 2), ({'CUDA_VISIBLE_DEVICES': ''}, 0)):
        printed = subprocess.check_output(
            [sys.executable, '-c', code], env={**os.environ, **hidden}
        )
        assert printed.decode().strip() == f'c_int({count})'
