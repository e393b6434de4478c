"""Leak, spike and imbalance on scripted readings."""

import random

import pytest

from mmfit.hooks.watcher import ROUND, MeasuredPeak, RankSummary, Watcher

pytestmark = pytest.mark.worker  # imports torch

WORDS = {
    'leak': 'GPU memory leaks',
    'spike': 'rare large batch',
    'imbalance': 'far more GPU memory',
    'full': 'nearly full',
    'host': 'Host RAM keeps growing',
}


class Counter:
    """Behaves like CUDA's: the peak only rises, until somebody resets it."""

    def __init__(self, capacity=40_000):
        self.now = self.peak = 0
        self.capacity = lambda: capacity

    def read(self):
        return self.now, self.peak

    def step(self, watcher, floor, taken, phase='train'):
        self.now, self.peak = floor, max(self.peak, floor)
        watcher.begin()
        self.peak = max(self.peak, floor + taken)
        watcher.end(phase)


def watch(*ranks, logger_resets, iterations=1000, capacity=40_000):
    """Each rank is a function from the iteration to (floor, taken on top of it)."""
    counters = [Counter(capacity) for _ in ranks]
    watchers = [Watcher(counter, '', lambda short: 'mmfit fit') for counter in counters]
    tally, warnings = RankSummary(), []
    for iteration in range(1, iterations + 1):
        for script, counter, watcher in zip(ranks, counters, watchers):
            counter.step(watcher, *script(iteration))
            if logger_resets and iteration % 20 == 0:
                counter.peak = counter.now
        if iteration % ROUND == 0:
            warnings += tally.add([watcher.report(True) for watcher in watchers], True)
    return sorted(kind for kind, words in WORDS.items() for text in warnings if words in text)


def steady(iteration):
    return 1000, 4000


def multi_scale(iteration):
    draw = random.Random(iteration)
    return 1000 + draw.uniform(0, 40), draw.uniform(2000, 4000)


def spiky(iteration):
    return 1000, 9000 if iteration in (333, 700, 910) else 4000


SCRIPTS = {
    'steady': ([steady], []),
    'random scales': ([multi_scale, lambda i: multi_scale(i + 5000)], []),
    'gradients kept for 16 steps': ([lambda i: (1000 + 400 * bool(i % 16), 4000)], []),
    'a cache that fills once': ([lambda i: (1000 + 900 * (i > 300), 4000)], []),
    'sawtooth': ([lambda i: (1000 + 30 * (i % 25), 4000)], []),
    'leak': ([lambda i: (1000 + 4 * i, 4000)], ['leak']),
    'slow leak under noise': ([lambda i: (multi_scale(i)[0] + i / 8, 4000)], ['leak']),
    'late leak': ([lambda i: (1000 + 5 * max(0, i - 900), 4000)], ['leak']),
    'spikes': ([spiky], ['spike']),
    'spikes on one rank': ([steady, spiky, steady], ['spike']),
    'leak on one rank': ([steady, lambda i: (1000 + 8 * i, 4000)], ['leak']),
    'one rank holds more': ([lambda i: (4000, 4000), steady, steady], ['imbalance']),
    'one rank gets larger images': ([steady, lambda i: (1000, 7000)], ['imbalance']),
    'leak and spike': ([lambda i: (1000 + 2 * i, spiky(i)[1])], ['leak', 'spike']),
}


@pytest.fixture(autouse=True)
def steady_host(monkeypatch):
    monkeypatch.setattr('mmfit.hooks.watcher.resident', lambda: 5000)


@pytest.mark.parametrize('logger_resets', [True, False], ids=['mmengine', 'mmcv1'])
@pytest.mark.parametrize('name', SCRIPTS)
def test_each_cause_is_named_once_and_no_other(name, logger_resets):
    ranks, expected = SCRIPTS[name]
    assert watch(*ranks, logger_resets=logger_resets) == expected


@pytest.mark.parametrize(('capacity', 'expected'), [(5400, ['full']), (5700, [])])
def test_a_peak_near_the_card_warns_once(capacity, expected):
    assert watch(steady, steady, logger_resets=True, capacity=capacity) == expected


@pytest.mark.parametrize(
    ('resident', 'expected'),
    [
        (lambda round_: 5000 + 100 * round_, ['host']),
        (lambda round_: 5000 + 3000 * (round_ > 8), []),  # validation workers started
        (lambda round_: 5000 + 400 * (round_ % 5), []),  # workers restart with each epoch
    ],
)
def test_host_growth(monkeypatch, resident, expected):
    rounds = iter(range(100))
    monkeypatch.setattr('mmfit.hooks.watcher.resident', lambda: resident(next(rounds)))
    assert watch(steady, logger_resets=True) == expected


def test_validation_hidden_under_the_training_peak_is_only_a_bound():
    counter = Counter()
    watcher = Watcher(counter, '', str)
    counter.step(watcher, 1000, 4000)
    counter.step(watcher, 1000, 500, 'val')
    assert watcher.report(False).peaks == {
        'train': MeasuredPeak(5000),
        'val': MeasuredPeak(5000, exact=False),
    }
    counter.peak = counter.now
    counter.step(watcher, 1000, 500, 'val')
    assert watcher.report(False).peaks['val'] == MeasuredPeak(1500)


def test_a_validation_peak_is_not_charged_to_training():
    counter = Counter()
    watcher = Watcher(counter, '', str)
    for phase, taken in [('train', 4000), ('val', 9000), ('train', 4000)]:
        counter.step(watcher, 1000, taken, phase)
    assert watcher.report(False).peaks == {'train': MeasuredPeak(5000), 'val': MeasuredPeak(10_000)}


def test_the_spike_of_cudnn_benchmark_is_left_out():
    counter = Counter(capacity=16_000)
    watcher = Watcher(counter, '', str, skip_first=True)
    counter.step(watcher, 1000, 14_500)
    counter.peak = counter.now
    counter.step(watcher, 1000, 4000)
    report = watcher.report(False)
    assert (report.peaks, report.findings) == ({'train': MeasuredPeak(5000)}, {})


def test_cudnn_benchmark_spikes_on_each_new_shape_of_the_first_validation():
    counter = Counter(capacity=16_000)
    watcher = Watcher(counter, '', str, skip_first=True)
    for taken_by_each_image in ([9000, 14_500], [500, 700]):
        counter.step(watcher, 1000, 4000)
        counter.peak = counter.now
        for taken in taken_by_each_image:
            counter.step(watcher, 1000, taken, 'val')
        counter.peak = counter.now
        report = watcher.report(False)
    assert (report.peaks['val'], report.findings) == (MeasuredPeak(1700), {})
