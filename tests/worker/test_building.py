"""Constructors that load weights, use the GPU, or were written for another release."""

import importlib
import socket
import sys
from collections import defaultdict
from contextlib import suppress

import pytest
import torch

from mmfit.core.errors import ModelError
from mmfit.core.job import LoadedConfig
from mmfit.worker import newer_types, remarks
from mmfit.worker.framework import activate
from mmfit.worker.old_names import restore_old_names
from mmfit.worker.steps.building import build_model
from mmfit.worker.steps.failures import explained
from tests.worker.hollow_meter import device

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')

NET = """
import os, torch, urllib.request
from torch import nn
{top}
class Net(nn.Module):
    def __init__(self, weights=None, **_):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 1)
        {body}
"""


@pytest.fixture
def registry(generation):
    module = 'mmdet.registry' if generation == 'mmengine' else 'mmdet.models.builder'
    return importlib.import_module(module).MODELS


@pytest.fixture
def build(own_code, registry, generation, tmp_path, monkeypatch):
    """The model and what its report would remark."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('TORCH_HOME', str(tmp_path))

    def run(body='pass', top='', **model):
        registry.register_module(module=own_code(NET.format(body=body, top=top)).Net, force=True)
        tree = {'model': model or {'type': 'Net', 'weights': 'absent/net.pth'}}
        config = LoadedConfig(tree, 'mmdet', generation)
        remarks.begin((7, 5))
        with explained('build the model'):
            built = build_model(activate(config)[0], config)
        recorded = defaultdict(list)
        remarks.add_to(recorded, built)
        return built, ' '.join(recorded['warnings'] + [it['what'] for it in recorded['unfollowed']])

    yield run
    remarks.begin((8, 0))
    with suppress(KeyError):
        del registry.module_dict['Net']


@pytest.mark.parametrize(
    'body',
    [
        'self.load_state_dict(torch.load(weights))',
        'self.load_state_dict(torch.load(open(weights, "rb"))["model"]["teacher"])',
        'assert os.path.isfile(weights); assert list(torch.load(weights))[0].islower()',
        'self.load_state_dict({k[2:]: v for k, v in torch.load("fixed.pt").items()}); '
        'self.head = nn.Linear(8, 2)',
        'self.load_state_dict(torch.hub.load_state_dict_from_url("https://localhost/a.pth"))',
    ],
)
def test_weights_are_not_needed(build, body):
    model, said = build(body)
    assert model.conv.out_channels == 8 and not said


def test_code_that_needs_the_tensors_is_built_without_the_file_and_says_so(build):
    _, said = build('if weights: self.conv.bias.data.copy_(torch.load(weights)["bias"][:8])')
    assert 'absent/net.pth' in said and 'decide its shapes' in said


def test_weights_that_decide_shapes_are_asked_for_and_then_read(build, tmp_path):
    body = 'self.head = nn.Linear(8, len(torch.load(weights)["names"].t()))'
    with pytest.raises(ModelError, match=r'without the weights in absent/net\.pth'):
        build(body)
    (tmp_path / 'absent').mkdir()
    torch.save({'names': torch.zeros(1, 5)}, 'absent/net.pth')
    assert build(body)[0].head.out_features == 5


def test_layers_counted_from_missing_weights_are_doubted(build):
    _, said = build(
        'self.all = nn.ModuleList([nn.ReLU() for k in torch.load(weights) if "x" in k])'
    )
    assert 'made layers after looking into absent/net.pth' in said


def test_nothing_is_downloaded(build):
    with socket.create_server(('127.0.0.1', 0)) as server:
        url = f'http://127.0.0.1:{server.getsockname()[1]}/names.txt'
        with pytest.raises(ModelError, match='downloads nothing'):
            build(f'urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open({url!r})')


def test_what_a_constructor_puts_on_the_card_is_counted_there(build):
    model, _ = build(
        'assert torch.cuda.get_device_capability() == (7, 5); self.side = torch.cuda.Stream(); '
        'self.grid = 2 * torch.ones(512, 512, device="cuda" if torch.cuda.is_available() else None)'
    )
    with device() as meter:
        assert (torch.ones(512, device='cuda') * model.grid).is_meta
        assert meter.now == 512 * 512 * 4


def test_missing_imports_are_reported_or_named(build):
    top = 'import absent_debugger\ntry: import xformers\nexcept ImportError: xformers = None'
    _, said = build('self.fast = bool(xformers)', top)
    assert 'did not use: absent_debugger' in said and 'add --import xformers' in said


def test_a_used_one_is_named(build):
    with pytest.raises(ModelError, match=r'uses absent\.Blur \(mine\.py, line 9') as refusal:
        build('self.blur = absent.Blur()', 'import absent')
    assert refusal.value.remedy.startswith('Install absent ')


def test_own_types_win_over_those_that_a_pinned_release_added(
    build, own_code, registry, monkeypatch
):
    monkeypatch.setattr(newer_types, 'replaced', {})
    monkeypatch.setitem(registry.module_dict, 'SSDVGG', registry.get('SSDVGG'))
    newer_types.let_own_types_win()
    own = own_code(NET.replace('Net', 'SSDVGG').format(top='', body='pass')).SSDVGG
    registry.register_module(module=own)
    with pytest.raises(KeyError, match='already registered'):
        registry.register_module(module=own)
    del sys.modules['mine']
    model, said = build(type='SSDVGG')
    assert type(model) is own and 'both register SSDVGG' in said


def test_modules_that_libraries_have_moved_are_found(own_code):
    restore_old_names()
    mine = own_code('from torchvision.models.utils import load_state_dict_from_url as load')
    assert mine.load is torch.hub.load_state_dict_from_url


@pytest.mark.parametrize('neck', ['DilatedEncoder', 'RenamedEncoder'])
def test_a_config_for_another_release_is_told_which_was_used(build, neck):
    import mmdet

    sizes = dict(in_channels=8, out_channels=8, block_mid_channels=8, num_residual_blocks=4)
    with pytest.raises(ModelError) as refusal:
        build(type='YOLOF', backbone={'type': 'Net'}, neck={'type': neck, **sizes}, bbox_head={})
    assert f'mmfit used mmdet {mmdet.__version__} (its own pinned copy)' in refusal.value.remedy
    assert 'release' in refusal.value.remedy and 'bug' not in refusal.value.remedy
