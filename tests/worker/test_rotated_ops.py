"""mmcv's rotated kernels on the stand-in GPU, called through their real wrappers."""

import math

import pytest
import torch
from mmcv import ops

from tests.worker.hollow_meter import device

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')
BOXES = [
    [10.0, 10, 20, 10, 0],
    [10, 10, 10, 20, math.pi / 2],
    [20, 10, 20, 10, 0],
    [99, 9, 4, 4, 0],
]
SQUARE = [[0.0, 0, 10, 0, 10, 10, 0, 10]]


def test_overlaps_follow_the_boxes():
    with device() as meter:
        boxes = torch.tensor(BOXES).cuda()
        overlaps = ops.box_iou_rotated(boxes[:1], boxes).tolist()
        inside = ops.points_in_polygons(boxes[:, :2] - 5, torch.tensor(SQUARE).cuda()).tolist()
        assert not meter.mode.unfollowed
    assert overlaps[0] == pytest.approx([1, 1, 1 / 3, 0], abs=1e-5)
    assert inside == [[1], [1], [0], [0]]


def test_overlaps_work_in_a_pipeline_too():
    boxes = torch.tensor(BOXES)
    assert ops.box_iou_rotated(boxes[2:3], boxes[:1], mode='iof').item() == 0.5


def test_nms_keeps_every_box_and_holds_a_bit_for_each_pair():
    with device() as meter:
        boxes, scores = torch.ones(6400, 5).cuda(), torch.rand(6400).cuda()
        kept, _ = ops.nms_rotated(boxes, scores, 0.1)
        assert kept.shape == (6400, 6)
        assert meter.peak - meter.now == pytest.approx(6400 * 6400 / 8, rel=0.05)


def test_the_differentiable_overlap_reaches_its_boxes():
    with device():
        boxes = torch.tensor([BOXES]).cuda().requires_grad_()
        ops.diff_iou_rotated_2d(boxes, boxes.detach()).sum().backward()
        assert boxes.grad.shape == (1, 4, 5)


def test_membership_is_known_where_the_table_of_pairs_is_too_large():
    with device() as meter:
        positives, kept = torch.arange(20_000).cuda(), torch.arange(0, 20_000, 4).cuda()
        assert len(positives[(positives[:, None] != kept).all(1)]) == 15_000
        assert positives[(positives[:, None] == kept).any(1)].tolist() == kept.tolist()
        assert meter.peak > 20_000 * 5_000
