"""The stand-in runtime, and the values that tensors get on it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.card.runtime import CardUnavailable, build, find_torch

PROBE = """
import json, torch
from tests.support.card import runtime, values

def fits(mib, device):
    try:
        torch.empty(mib << 20, dtype=torch.uint8, device=device)
    except torch.cuda.OutOfMemoryError:
        return False
    return True

seen = {'count': torch.cuda.device_count(), 'capability': torch.cuda.get_device_capability(1)}
seen['before'] = [fits(102, 0), fits(100, 0), fits(100, 1)]
runtime.resize(300, device=1)
seen['after'] = [fits(200, 0), fits(200, 1)]
runtime.resize(1000)

values.install()
numbers = torch.arange(10, device='cuda')
seen['masked'] = numbers[numbers % 3 == 0].tolist()
seen['best'] = (2 ** numbers.half()).topk(2).values.tolist()
seen['compiled'] = torch.full((1,), 0.5, device='cuda').erfinv().item()
layer = torch.nn.Conv2d(3, 80, 1).cuda()
torch.nn.init.constant_(layer.bias, -4.6)
scores = layer(torch.zeros(1, 3, 200, 200, device='cuda')).sigmoid().flatten()
passing = scores[scores > 0.05]
seen['passing'] = [len(passing), passing.min().item()]

weight = torch.nn.Parameter(torch.ones(4, device='cuda'))
optimizer, scaler = torch.optim.Adam([weight]), torch.cuda.amp.GradScaler()
scaler.scale(weight.sum()).backward()
scaler.step(optimizer)
seen['stepped'] = len(optimizer.state)
print(json.dumps(seen))
"""


@pytest.fixture(scope='module')
def seen(run_on_card):
    return json.loads(run_on_card(PROBE, mib=100, capability=(7, 5), devices=2))


def test_torch_sees_the_cards(seen):
    assert (seen['count'], seen['capability']) == (2, [7, 5])


def test_each_card_holds_its_own_size_and_can_be_resized(seen):
    assert seen['before'] == [False, True, True]
    assert seen['after'] == [False, True]


def test_small_results_are_real(seen):
    assert (seen['masked'], seen['best']) == ([0, 3, 6, 9], [512, 256])
    assert seen['compiled'] == pytest.approx(0.476936)


def test_a_layers_noise_follows_its_bias_and_reads_the_same_twice(seen):
    count, least = seen['passing']
    assert 1000 < count < 80 * 200 * 200 / 100
    assert least > 0.05


def test_the_loss_scaler_lets_the_optimizer_step(seen):
    assert seen['stepped'] == 1


def test_parallel_builds_leave_one_library(card_python, tmp_path):
    torch = find_torch(card_python)
    with ThreadPoolExecutor() as pool:
        libraries = set(pool.map(lambda _: build(torch, tmp_path), range(2)))
    assert libraries == {file.resolve() for file in tmp_path.rglob('*') if file.is_file()}


def test_says_what_is_missing(card_python, tmp_path, monkeypatch):
    with pytest.raises(CardUnavailable, match='not a CUDA build'):
        build(tmp_path)
    monkeypatch.setenv('PATH', str(tmp_path))
    with pytest.raises(CardUnavailable, match='gcc is not installed'):
        build(tmp_path)
