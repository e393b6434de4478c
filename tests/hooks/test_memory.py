"""Limits on host RAM, and the tightest rank."""

import pytest

from mmfit.core.job import Card
from mmfit.estimation.card_records import record_context
from mmfit.hooks.memory import Budget, cgroup_limit, tightest

pytestmark = pytest.mark.worker  # imports torch

GIB = 2**30


@pytest.mark.parametrize(
    ('membership', 'files', 'expected'),
    [
        ('0::/job/step', {'job/memory.max': 8 * GIB, 'job/step/memory.max': 'max'}, 8192),
        ('0::/', {'memory.max': 2 * GIB}, 2048),
        ('0::/job', {'job/memory.max': 'max'}, None),
        ('4:memory:/docker/abc\n0::/', {'memory/memory.limit_in_bytes': GIB}, 1024),
        ('4:cpu,memory:/a', {'memory/a/memory.limit_in_bytes': 2**63 - 4096}, None),
    ],
)
def test_cgroup_limit(tmp_path, membership, files, expected):
    contents = {f'sys/fs/cgroup/{name}': value for name, value in files.items()}
    for name, value in {'proc/self/cgroup': membership, **contents}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'{value}\n')
    assert cgroup_limit(tmp_path) == expected


def test_no_cgroups_at_all(tmp_path):
    assert cgroup_limit(tmp_path) is None


def test_the_tightest_rank_is_the_one_with_least_free_not_the_smallest_card():
    small, large = Card('small', 16_000), Card('large', 24_000)
    budget = tightest([Budget(small, 15_000, 9000, 'a', 0), Budget(large, 7000, 9000, 'b', 1)])
    assert (budget.rank, budget.capacity_mib) == (1, 7000)
    assert budget.host_mib == 18_000  # each machine holds one of the two ranks


def test_the_hook_uses_the_context_that_was_measured_for_its_card(tmp_path, monkeypatch):
    monkeypatch.setattr('mmfit.estimation.card_records.cache_dir', lambda: tmp_path)
    card = Card('Tesla T4', 14_913, (7, 5))
    record_context(Budget(card).target(gpus=1), 150)
    target = Budget(card, capacity_mib=10_000).target(gpus=1)
    assert (target.context_mib, target.card.memory_mib) == (150, 10_150)
