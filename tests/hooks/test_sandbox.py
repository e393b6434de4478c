"""The sandbox undoes everything that trial steps do."""

import copy
import functools
import random
import weakref
from collections import deque

import numpy as np
import pytest
import torch
from torch import nn

from mmfit.hooks.sandbox import sandbox

pytestmark = pytest.mark.worker  # imports torch


class Sampler:
    def __init__(self):
        self.rng = np.random.RandomState(0)
        self.generator = torch.Generator().manual_seed(0)
        self.seen = np.zeros(2)


class Stateful(nn.Module):
    """Keeps state in each of the places where real heads keep it."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
        self.tied = nn.Linear(4, 4)
        self.tied.weight = self.body[0].weight
        self.recurrent = nn.GRU(4, 4)
        self.teacher = nn.Parameter(torch.ones(4), requires_grad=False)
        self.register_buffer('grid', torch.ones(1).expand(4), persistent=False)
        self.register_buffer('replaced', torch.zeros(1))
        self.normaliser = torch.ones(1)
        self.calls, self.history, self.sampler = 0, [], Sampler()

    def forward(self, x):
        self.calls += 1
        self.history.append(self.calls)
        self.first_call = getattr(self, 'first_call', random.random())
        self.normaliser += 1
        self.replaced = self.replaced + 1
        self.teacher.data = self.teacher.data * 0.5
        self.sampler.seen += 1
        noise = self.sampler.rng.rand() + np.random.rand() + self.sampler.seen[0] + self.first_call
        noise += torch.rand(1, generator=self.sampler.generator).item() + sum(self.history)
        features = self.recurrent(self.tied(self.body(x)))[0] * self.grid * self.teacher
        return features.square().sum() * noise * self.normaliser * self.replaced


def step(model, optimizer):
    model(torch.randn(3, 4)).backward()
    optimizer.step()  # without zero_grad, so that pending gradients count as state too


def train(trial_at=None):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    model = Stateful()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for iteration in range(4):
        if iteration == trial_at:
            with pytest.raises(ZeroDivisionError), sandbox(model, optimizer):
                step(model, optimizer)
                optimizer.param_groups[0]['lr'] = 5.0
                step(model, optimizer)
                model.eval()
                raise ZeroDivisionError
        step(model, optimizer)
    return copy.deepcopy(model.state_dict())


@pytest.mark.parametrize('trial_at', [0, 2], ids=['fresh', 'resumed'])
def test_training_goes_on_as_if_nothing_had_happened(trial_at):
    plain, tried = train(), train(trial_at)
    assert [name for name in plain if not torch.equal(plain[name], tried[name])] == []


def test_hooks_on_the_real_parameters_never_fire():
    model, fired = nn.Linear(2, 2), []
    weight = model.weight
    weight.register_hook(fired.append)
    with sandbox(model):
        assert model.weight.data_ptr() == weight.data_ptr()
        model(torch.ones(1, 2)).sum().backward()
    assert (fired, weight.grad) == ([], None)
    assert model.weight is weight


class Caching(nn.Module):
    grids = {}

    def __init__(self):
        super().__init__()
        self.recent = deque(maxlen=2)

    @staticmethod
    @functools.lru_cache(None)
    def mask(size):
        return torch.ones(size)

    def forward(self, size):
        self.grids[size] = torch.ones(size)
        self.recent.append(torch.ones(size))
        return self.grids[size], self.recent[-1], self.mask(size)


def test_a_heads_caches_keep_nothing():
    model = Caching()
    with sandbox(model):
        cached = [weakref.ref(tensor) for tensor in model(3)]
        assert all(tensor() is not None for tensor in cached)
    assert [tensor() for tensor in cached] == [None] * 3
