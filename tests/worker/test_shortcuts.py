"""Shortcuts must leave a step's memory as tracing all of it would."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from mmfit.worker.hollow import long_loops, real_ops, work
from mmfit.worker.hollow.values import Call
from mmfit.worker.steps.shortcuts import shortcuts
from tests.worker.hollow_meter import device

pytestmark = pytest.mark.worker

PRIORS = 1 << 22  # too many for their values to be computed
ROW = 4 * PRIORS


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.turns = self.calls = 0

    def fill(self, objects, target):
        for index in range(objects):
            self.turns += 1
            target[index] = torch.ones(PRIORS, device='cuda').sum() > 0
        return target

    def collect(self, objects):
        target, rows = torch.zeros(PRIORS, device='cuda'), []
        for index in range(objects):
            target.add_(1)
            rows.append(index)
        return rows

    def keep(self, objects):
        target, rows = torch.zeros(PRIORS, device='cuda'), {}
        for index in range(objects):
            target.add_(1)
            rows[index] = torch.ones(PRIORS, device='cuda')
        return rows

    def over_scales(self, scales):
        target = torch.zeros(PRIORS, device='cuda')
        for scale in range(1, scales + 1):
            target += torch.ones(scale, PRIORS, device='cuda').sum()

    def lengthen(self, steps):
        target, past = torch.zeros(PRIORS, device='cuda'), torch.zeros(0, device='cuda')
        for _ in range(steps):
            target.add_(1)
            past = torch.cat([past, target])
        return past

    def look_back(self, steps):
        target = torch.zeros(steps, PRIORS, device='cuda')
        for step in range(steps):
            target[step] = target[:step].exp().sum()

    def targets_single(self, boxes):
        self.calls += 1
        overlaps = torch.ones(len(boxes), PRIORS, device='cuda')
        return SimpleNamespace(boxes=boxes, best=overlaps.amax(0), labels=boxes.long()[1:])

    def loss_single(self, scores):
        self.calls += 1
        return scores.exp()

    def count_single(self, boxes):
        self.calls += 1
        return len(boxes)

    def shift_single(self, boxes):
        self.calls += 1
        boxes += 1


@pytest.fixture
def heavy(monkeypatch):
    monkeypatch.setattr(work, 'HEAVY_FROM', 0)


def traced(step, short=True):
    head = Head()
    with device() as meter, shortcuts(meter.mode, head) if short else nullcontext():
        result = step(head)
        memory = meter.now, meter.peak
    return SimpleNamespace(head=head, result=result, memory=memory, mode=meter.mode)


def test_a_loop_that_fills_a_tensor_ends_early_with_the_same_peak_and_time(heavy):
    def step(head):
        return head.fill(500, torch.zeros(PRIORS, device='cuda'))

    whole, short = traced(step, short=False), traced(step)
    assert (whole.head.turns, short.head.turns) == (500, 2 * long_loops.WATCHED_TURNS + 1)
    assert short.memory == whole.memory == (ROW, 2 * ROW + 4)
    assert short.mode.kernels.total[1:] == pytest.approx(whole.mode.kernels.total[1:])
    assert not short.mode.warnings
    assert 'range' not in globals()


def test_an_ordinary_step_takes_no_shortcut():
    def step(head):
        head.fill(200, torch.zeros(PRIORS, device='cuda'))
        return [head.targets_single(torch.ones(3, device='cuda')) for _ in range(4)]

    head = traced(step).head
    assert (head.turns, head.calls) == (200, 4)


def test_a_mask_that_a_shortened_loop_marks_selects_everything_and_says_so():
    short = traced(lambda head: len(head.fill(9000, torch.zeros(9999).bool().cuda()).nonzero()))
    assert short.head.turns < 100 and short.result == 9999
    (warning,) = short.mode.warnings
    assert 'test_shortcuts.fill' in warning and 'every position' in warning


def test_loops_that_collect_keep_or_grow_run_to_their_end(heavy):
    assert len(traced(lambda head: head.collect(300)).result) == 300
    assert traced(lambda head: head.keep(300)).memory[0] == 300 * ROW
    assert traced(lambda head: head.over_scales(12)).memory[1] == 13 * ROW + 4


@pytest.mark.parametrize('loop', [Head.lengthen, Head.look_back])
def test_a_long_loop_whose_tensors_grow_runs_to_its_end(heavy, loop):
    whole, short = (traced(lambda head: loop(head, 120), short) for short in (False, True))
    assert short.memory == whole.memory


def test_a_call_on_a_like_image_is_repeated_with_its_memory_and_values(heavy):
    def step(head):
        images = [torch.full((count,), 7.0, device='cuda') for count in (5, 3, 3, 3, 3)]
        targets = [head.targets_single(boxes) for boxes in images]
        assert all(each.boxes is boxes for each, boxes in zip(targets, images))
        targets[2].labels += 1
        assert [each.labels.tolist() for each in targets[:0:-1]] == [[7, 7], [7, 7], [8, 8], [7, 7]]
        return images, targets

    whole, short = traced(step, short=False), traced(step)
    assert (whole.head.calls, short.head.calls) == (5, 2)
    assert short.memory == whole.memory
    assert short.memory[1] // ROW == 5 + 3
    assert short.mode.kernels.total[1:] == pytest.approx(whole.mode.kernels.total[1:])


def test_a_call_with_a_gradient_or_a_side_effect_always_runs(heavy):
    def step(head):
        for _ in range(4):
            head.loss_single(torch.ones(8, device='cuda', requires_grad=True))
            head.shift_single(torch.ones(8, device='cuda'))

    assert traced(step).head.calls == 8


def test_arguments_that_cannot_be_compared_are_never_taken_as_alike(heavy):
    def step(head):
        ring = []
        ring.append(ring)
        for boxes in (ring, ring, ring, range(3), range(3), range(3)):
            head.count_single(boxes)

    assert traced(step).head.calls == 6


def test_unknown_masks_get_centres_all_over_the_image_without_their_pixels(monkeypatch):
    with device():
        masks = torch.ones(40, 900, 700, dtype=torch.bool, device='cuda')
        axes = torch.arange(900, device='cuda')[:, None], torch.arange(700, device='cuda')
        for axis in axes:
            axis.tolist()
        monkeypatch.setattr(Call, 'run', lambda call: pytest.fail(f'{call.op} was computed'))
        assert masks[3].sum().item() == 900 * 700
        centres = [[(mask * axis).sum().item() / (900 * 700) for axis in axes] for mask in masks]
    cells = {(int(row / 900 * 4), int(column / 700 * 4)) for row, column in centres}
    assert cells == {(row, column) for row in range(4) for column in range(4)}


def test_a_huge_blank_map_holds_nothing_until_it_is_written_to():
    with device():
        ids = torch.zeros(4000, 3000, dtype=torch.long, device='cuda')
        assert (ids == 1).sum().item() == 0
        assert (ids == 0).sum().item() == ids.numel()
        ids[5:9] = 1
        assert (ids == 1).sum().item() == ids.numel()


def test_the_ids_in_a_huge_unknown_map_are_found_without_sorting_it(monkeypatch):
    monkeypatch.setattr(real_ops, 'run_for_real', lambda *_: pytest.fail('it was sorted'))
    with device():
        found = torch.ones(4000, 3000, dtype=torch.long, device='cuda').unique(return_counts=True)
        assert [each.tolist() for each in found] == [[1], [4000 * 3000]]


def test_huge_masks_stay_one_number_on_the_host():
    with device():
        masks = (torch.rand(100, 9000, 9000, device='cuda') > 0.5).cpu().numpy().astype(np.uint8)
    assert (masks.shape, masks.dtype, masks.strides) == ((100, 9000, 9000), np.uint8, (0, 0, 0))
