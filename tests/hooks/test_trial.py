"""Trial steps with real arithmetic: the values that they meet, and the process that they leave."""

import copy
import gc
import platform
import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import cv2
import mmcv
import numpy as np
import psutil
import pytest
import torch
from torch import nn

from mmfit.hooks.trial import measure
from mmfit.runtime.batches import forget_datasets
from mmfit.runtime.batches.datasets import SyntheticDataset
from tests.hooks.support import ScriptedGpu
from tests.hooks.trial_steps import STRIP, stock_steps

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1', 'real-mmengine', 'real-mmcv1')


class Deadline(Exception):
    pass


@pytest.fixture
def steps(generation):
    legacy = generation == 'mmcv1'
    options = {
        'data.samples_per_gpu' if legacy else 'train_dataloader.batch_size': 2,
        'data.val_dataloader.samples_per_gpu' if legacy else 'val_dataloader.batch_size': 1,
        'model.backbone': {'stem_channels': 4, 'base_channels': 4},
        'model.head.in_channels': 32,
    }
    package = 'mmcls' if legacy else 'mmpretrain'
    gc.freeze()  # or each collection walks through all that has been imported
    return stock_steps(generation, package, 'resnet/resnet18_8xb32_in1k.py', options, 'cpu')


def take_trial(steps, **arguments):
    return measure(steps, STRIP, ScriptedGpu(free=5000), **arguments)


def watch_features(steps):
    """Fills with whether the backbone's output was finite, in each step."""
    finite = set()
    steps.model.backbone.register_forward_hook(
        lambda module, inputs, output: finite.add(bool(torch.isfinite(output[-1]).all()))
    )
    return finite


def bits(model):
    return {name: each.numpy().tobytes() for name, each in model.state_dict().items()}


@pytest.mark.parametrize('garbage', [float('nan'), 1e38])
def test_no_step_meets_what_init_weights_has_yet_to_fill(steps, garbage):
    model = steps.model
    model.backbone.conv1.weight.data.fill_(garbage)  # as `torch.Tensor(shape)` may leave it
    model.backbone.layer4[1].norm2.bias.data.fill_(garbage)
    model.backbone.norm1.running_mean.fill_(float('nan'))
    untried, finite = copy.deepcopy(model), watch_features(steps)
    torch.manual_seed(0)
    with mock.patch.object(type(model), 'init_weights', side_effect=AssertionError):
        take_trial(steps)
    assert finite == {True}
    assert bits(model) == bits(untried)
    model.init_weights()
    torch.manual_seed(0)
    untried.init_weights()
    assert bits(model) == bits(untried)


def test_an_overflowing_gradient_does_not_poison_the_next_step(steps):
    def overflow(module, inputs, output):
        if output.requires_grad:
            output.register_hook(lambda gradient: gradient * float('inf'))

    steps.model.init_weights()
    steps.model.head.fc.register_forward_hook(overflow)
    before, finite = bits(steps.model), watch_features(steps)
    take_trial(steps)
    assert finite == {True}
    assert bits(steps.model) == before


def test_a_nan_does_not_reach_a_kernel_that_asserts(steps):
    def loss_of_nan(module, inputs):
        nn.BCELoss()(torch.tensor([float('nan'), 0.5]), torch.ones(2))

    with pytest.raises(RuntimeError, match='between 0 and 1'):  # the CPU's form of the assert
        loss_of_nan(None, None)
    steps.model.backbone.register_forward_pre_hook(loss_of_nan)
    assert take_trial(steps).keys() == {'train', 'val'}


def functions():
    owners = (cv2, mmcv, np.random, random, torch.Tensor, nn.functional, torch.distributed)
    return [{key: each for key, each in vars(owner).items() if callable(each)} for owner in owners]


@pytest.mark.parametrize(
    'stop_at', ['Finding the worst validation', 'Taking a validation', 'never']
)
def test_nothing_remains_however_the_trial_ends(steps, stop_at):
    forget_datasets()  # those of earlier tests
    made = []

    def note(dataset, *arguments, real=SyntheticDataset.__init__):
        made.append(weakref.ref(dataset))
        real(dataset, *arguments)

    def progress(line):
        if line.startswith(stop_at):
            raise Deadline

    def note_input(module, inputs):
        made.append(weakref.ref(inputs[0]))

    steps.model.backbone.register_forward_pre_hook(note_input)
    before, weights, kept = functions(), bits(steps.model), None
    draws = np.random.get_state()[1].tolist(), random.getstate(), torch.get_rng_state().tolist()
    with mock.patch.object(SyntheticDataset, '__init__', note):
        try:
            take_trial(steps, progress=progress)
        except Deadline as error:
            kept = error
    assert (kept is None) == (stop_at == 'never')
    assert made and [each() for each in made] == [None] * len(made)
    for old, new in zip(before, functions()):
        assert [name for name in old if new[name] is not old[name]] == []
    assert bits(steps.model) == weights
    after = np.random.get_state()[1].tolist(), random.getstate(), torch.get_rng_state().tolist()
    assert after == draws


def test_other_threads_keep_the_real_functions(steps):
    seen = []

    def use_libraries():
        resized = cv2.warpAffine(np.ones((4, 4), np.uint8), np.eye(2, 3), (2, 2))
        return bool(resized.all()), np.random.rand() != np.random.rand()

    def resize(*args, real=mmcv.imresize, **kwargs):
        with ThreadPoolExecutor() as other_thread:
            seen.append(other_thread.submit(use_libraries).result())
        return real(*args, **kwargs)

    with mock.patch.object(mmcv, 'imresize', resize):
        take_trial(steps)
    assert set(seen) == {(True, True)}


@pytest.mark.in_stack('mmengine')
@pytest.mark.skipif(platform.libc_ver()[0] != 'glibc', reason="is about glibc's heap")
def test_the_copy_of_the_weights_goes_back_to_the_system(steps):
    take_trial(steps)  # for its imports
    steps.model.tables = [torch.ones(1 << 14) for _ in range(3200)]  # 200 MiB, all on the heap
    above_the_copy = []

    def pin_the_heap(module, inputs):
        above_the_copy.extend(torch.ones(1 << 14) for _ in range(20))

    steps.model.backbone.register_forward_pre_hook(pin_the_heap)
    before = psutil.Process().memory_info().rss
    take_trial(steps)
    assert psutil.Process().memory_info().rss - before < 50 << 20
