"""Sliding windows are traced twice each way, and leave the peak as tracing all of them would."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

from mmfit.worker.hollow import work
from mmfit.worker.steps.shortcuts import shortcuts
from tests.worker.hollow_meter import device

pytestmark = pytest.mark.worker

SIDE = 64


class Segmentor(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Conv2d(3, 8, 3, padding=1)
        self.passes = 0

    def logits(self, image):
        self.passes += 1
        return self.backbone(image)

    def slide(self, windows, prepare=lambda window: window):
        image = torch.zeros(1, 3, SIDE * windows, SIDE * windows, device='cuda')
        total = image.new_zeros(1, 8, *image.shape[2:])
        for row in range(windows):
            for column in range(windows):
                top, left = row * SIDE, column * SIDE
                part = self.logits(prepare(image[:, :, top : top + SIDE, left : left + SIDE]))
                rest = SIDE * (windows - 1)
                total += nn.functional.pad(part, (left, rest - left, top, rest - top))
        return total

    def slide_copies(self, windows):
        self.slide(windows, lambda window: window / 255)

    def refine(self, scales):
        image, total = torch.zeros(1, 3, SIDE, SIDE, device='cuda'), torch.zeros(1, device='cuda')
        for index in range(len(scales)):
            larger = nn.functional.interpolate(self.logits(image), scale_factor=scales[index])
            total += larger.sum()

    def average(self, scales):
        views = [torch.zeros(1, 3, SIDE * n, SIDE * n, device='cuda') for n in scales]
        total = torch.zeros(1 << 22, device='cuda')
        for index in range(len(views)):
            total += self.logits(views[index]).sum()

    def gather(self, windows):
        image, kept = torch.zeros(1, 3, SIDE, SIDE * windows, device='cuda'), [None] * windows
        for index in range(windows):
            kept[index] = self.logits(image[..., index * SIDE : (index + 1) * SIDE]).cpu()
        return torch.cat(kept)


def run(method, argument, short=True):
    model = Segmentor()
    with device(model) as meter, torch.no_grad():
        with shortcuts(meter.mode, model) if short else nullcontext():
            getattr(model, method)(argument)
        return model.passes, meter.peak, meter.mode.kernels.total, len(meter.mode.ledger.events)


def test_two_windows_each_way_give_the_peak_and_time_of_all():
    (every, peak, seconds, _), short = run('slide', 6, short=False), run('slide', 6)
    assert (every, short[0]) == (36, 4)
    assert short[1:3] == (peak, pytest.approx(seconds))


def test_the_trace_does_not_grow_with_the_windows():
    few, many = run('slide', 5), run('slide', 150)
    assert (few[0], few[3]) == (many[0], many[3])


def test_windows_that_are_copied_first_stop_growing_too():
    few, many = run('slide_copies', 20), run('slide_copies', 150)
    assert few[0] == many[0] < 20 * 20
    assert few[1] == run('slide_copies', 20, short=False)[1]


def test_a_loop_that_reads_the_whole_image_again_is_no_window():
    assert run('refine', [1, 1, 16])[:2] == run('refine', [1, 1, 16], short=False)[:2]


def test_a_loop_over_flipped_scales_runs_to_its_largest(monkeypatch):
    monkeypatch.setattr(work, 'HEAVY_FROM', 0)
    scales = [1, 1, 1, 1, 2, 2, 2, 2, 9, 9, 9, 9]
    assert run('average', scales)[:2] == run('average', scales, short=False)[:2]


def test_windows_whose_results_are_kept_all_run():
    assert run('gather', 5)[0] == 5


def test_asserts_on_device_values_pass_and_those_on_shapes_do_not():
    plain = {}
    source = 'def check(x):\n    assert (x == 0).sum() == 0\n    assert not x.any(), "m"\n'
    source += '    assert x.min() > 5 and x.max() < -5\n    assert len(x) == 3\n'
    exec(source, plain)  # pytest would rewrite the asserts of this file
    with device() as meter, shortcuts(meter.mode, nn.Identity()):
        values = torch.tensor([0.0, 1.0, 2.0], device='cuda')
        plain['check'](values)
        assert (bool(values.sum() > 0), bool(values.sum() < 0)) == (True, False)
        with pytest.raises(AssertionError):
            plain['check'](values[:2])
        with pytest.raises(AssertionError):
            plain['check'](values.cpu())
