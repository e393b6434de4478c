"""Constructors that load weights, use the GPU, or were written for another release."""

import importlib
import socket
import sys
import textwrap
from collections import defaultdict
from contextlib import suppress

import pytest
import torch

from mmfit.core.errors import ModelError
from mmfit.core.job import LoadedConfig
from mmfit.worker import framework, newer_types, remarks
from mmfit.worker.framework import activate
from mmfit.worker.hollow.early_cuda import early_cuda
from mmfit.worker.old_names import restore_old_names
from mmfit.worker.steps.building import build_model
from mmfit.worker.steps.failures import explained
from mmfit.worker.steps.influence import Place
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


def remarks_on(model):
    recorded = defaultdict(list)
    remarks.add_to(recorded, model)
    return recorded


def doubts_of(model):
    return [each['what'] for each in remarks_on(model)['unfollowed']]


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
        body = textwrap.indent(textwrap.dedent(body).strip(), ' ' * 8).strip()
        remarks.begin((7, 5))
        with early_cuda():
            mine = own_code(NET.format(body=body, top=textwrap.dedent(top)))
        registry.register_module(module=mine.Net, force=True)
        tree = {'model': model or {'type': 'Net', 'weights': 'absent/net.pth'}}
        config = LoadedConfig(tree, 'mmdet', generation)
        with explained('build the model'):
            built = build_model(activate(config)[0], config)
        return built, ' '.join(remarks_on(built)['warnings'] + doubts_of(built))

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


@pytest.fixture(params=['columns', pytest.param('lines', marks=pytest.mark.exhaustive)])
def positions(request, monkeypatch):
    """Before Python 3.11, a frame knows only its line."""
    if request.param == 'lines':
        monkeypatch.setattr(Place, 'of', lambda frame: Place(frame, frame.f_lineno, None))


HELPERS = """
import sys
library = sys.modules.get('mmengine.runner.checkpoint') or sys.modules['mmcv.runner.checkpoint']
_load_checkpoint, load_checkpoint = library._load_checkpoint, library.load_checkpoint
load_state_dict = library.load_state_dict

def depth_of(state):
    return len({key.split('.')[1] for key in state if key.startswith('blocks.')})

def read_sizes(path, sizes):
    sizes['depth'] = len(torch.load(path))

def stripped(state):
    result = {}
    for key, value in state.items():
        if key.startswith('head.'):
            continue
        result[key.replace('module.', '')] = value
    return result

def resize_table(model, state):
    if 'table' in state:
        state['table'] = torch.add(state['table'], model.conv.bias)

def loaded(model, state):
    if not state:
        return model
    print(model.load_state_dict(state, strict=False))
    return model

@torch.no_grad()
def grow(model, state):
    for key in state:
        model.add_module(key, nn.ReLU())
"""


@pytest.mark.parametrize(
    'body',
    [
        'self.all = nn.ModuleList([nn.ReLU() for k in torch.load(weights) if "x" in k])',
        'self.depth = depth_of(torch.load(weights))',
        'self.depth = torch.load(weights).get("depth", 2)',
        'self.depth = getattr(torch.load(weights)["args"], "depth", 2)',
        'try: self.head = nn.Linear(*torch.load(weights)["w"].shape)\nexcept Exception: pass',
        'grow(self, dict(torch.load(weights)))',
        'grow(self, stripped(torch.load(weights)))',
        'sizes = {}\nread_sizes(weights, sizes)\nself.head = nn.Linear(8, sizes["depth"])',
        """
        state = torch.load(weights)
        depth = depth_of(state)
        self.load_state_dict(state, strict=False)
        self.blocks = nn.ModuleList()
        for _ in range(depth):
            self.blocks.append(nn.Linear(8, 8))
        """,
        """
        layers = []
        for key in _load_checkpoint(weights)['state_dict']:
            layers.append(nn.Linear(8, 8))
        self.layers = nn.Sequential(*layers)
        """,
        """
        if 'neck.weight' not in torch.load(weights)['model']:
            return
        self.neck = nn.Linear(8, 8)
        """,
        """
        missing, _ = self.load_state_dict(torch.load(weights), strict=False)
        for name, weight in self.named_parameters():
            if name in missing:
                continue
            weight.requires_grad = False
        """,
        """
        self.requires_grad_(False)
        for name in self.load_state_dict(stripped(torch.load(weights)), False).missing_keys:
            self.get_parameter(name).requires_grad_()
        """,
    ],
)
def test_a_look_into_missing_weights_that_can_shape_the_model_is_doubted(build, body, positions):
    model, _ = build(body, HELPERS)
    (doubt,) = doubts_of(model)
    assert doubt.startswith('mine.py (line ') and 'looks into absent/net.pth' in doubt


@pytest.mark.parametrize(
    'body',
    [
        'load_checkpoint(self, weights, map_location="cpu")',
        'print(list(_load_checkpoint(weights)["state_dict"].keys())[0])',
        'self.CLASSES = load_checkpoint(self, weights).get("meta", {}).get("CLASSES")',
        'if os.path.isfile(weights): self.a = torch.load(weights); self.load_state_dict(self.a)',
        'load_state_dict(self, stripped(_load_checkpoint(weights)["state_dict"]))',
        'state = stripped(torch.load(weights))\nself.head = loaded(nn.Linear(8, 2), state)',
        """
        state = torch.load(weights)
        if 'model' in state:
            state = state['model']
        for key in list(state.keys()):
            if key.startswith('head.'):
                del state[key]
        resize_table(self, state)
        state = stripped(state)
        for key in range(2):
            self.add_module(str(key), nn.Linear(8, torch.ones(2).numel()))
        missing, unexpected = self.load_state_dict(state, strict=False)
        assert not unexpected
        if len(missing) > 0:
            print('missing', ', '.join(missing))
        """,
        """
        own = self.state_dict()
        own.update(torch.load(weights))
        self.result = self.load_state_dict(own)
        """,
        """
        state = torch.load(weights)
        self.state = state.get('state_dict', state)
        for name, weight in self.named_parameters():
            if name in self.state:
                weight.data.copy_(self.state[name].half())
            weight.requires_grad = False
        """,
    ],
)
def test_filtering_and_loading_them_is_not(build, body, positions):
    assert build(textwrap.dedent(body) + '\nself.last = nn.ReLU()', HELPERS)[1] == ''


def test_freezing_by_missing_keys_in_train_is_doubted(build):
    model, said = build(
        """
        self.new = self.load_state_dict(torch.load(weights), strict=False).missing_keys
        Net.train = train
    """,
        'def train(self):\n  for n, p in self.named_parameters(): p.requires_grad = n in self.new',
    )
    assert not said
    model.train()
    assert 'looks into absent/net.pth' in doubts_of(model)[0]


CACHED = """
assert os.path.isfile(weights)
if os.path.exists('grid_cache.pt'):
    self.grid = torch.load('grid_cache.pt'){use}
else:
    self.grid = torch.arange(4)
    {save}
"""


@pytest.mark.parametrize('use', ['', '.float()'])
@pytest.mark.parametrize(
    'save',
    [
        '',
        'torch.save(self.grid, "grid_cache.pt")',
        'with open("grid_cache.pt", "wb") as file: torch.save(self.grid, file)',
        'import pathlib; pathlib.Path("grid_cache.pt").write_bytes(b"grid")',
    ],
)
def test_a_cache_that_is_not_there_is_computed_and_never_written(build, tmp_path, use, save):
    model, said = build(CACHED.format(use=use, save=save))
    assert model.grid.tolist() == [0, 1, 2, 3]
    assert ('grid_cache.pt is missing' in said) == bool(doubts_of(model)) == (not save)
    assert not (tmp_path / 'grid_cache.pt').exists()


@pytest.mark.parametrize('file', ['weights', 'os.path.join("teachers", "net.pth")'])
def test_doing_without_a_file_is_doubted(build, file):
    model, _ = build(f'self.wide = os.path.exists({file}) and torch.load({file})["a"].dim()')
    assert '/net.pth is missing' in doubts_of(model)[0]


def test_no_command_fetches_a_missing_file(build, tmp_path):
    body = 'if not os.path.exists(weights): os.system("echo > fetched")\nnn.Misspelt()'
    with pytest.raises(ModelError, match='Misspelt'):
        build(body.replace('weights', '"own.pth"'))
    assert not (tmp_path / 'fetched').exists()


def test_the_frameworks_loader_reads_a_file_that_is_there(build, tmp_path):
    torch.save({'blocks.0.a': 0, 'blocks.1.a': 0}, tmp_path / 'there.pth')
    model, said = build('self.depth = depth_of(_load_checkpoint("there.pth"))', HELPERS)
    assert (model.depth, said) == (2, '')


@pytest.mark.parametrize(
    ('body', 'step', 'remedy'),
    [
        ('self.means = torch.load("means.pt")', 'x @ self.means', 'needs means.pt'),
        ('self.means = torch.load("means.pt")', 'self.means["a"].to(x)', 'needs means.pt'),
        ('pass', 'torch.load("means.pt")', 'needs means.pt'),
        ('pass', 'raise NotImplementedError', 'Your code raises that itself'),
        (
            'from torch.utils.cpp_extension import load\nload("w", [], is_python_module=False)',
            'torch.ops.warps.bend(x)',
            "custom_op('warps::bend'",
        ),
        ('self.means = torch.load("means.pt")', 'x.view(3)', 'as a bug'),
    ],
)
def test_a_step_that_fails_blames_mmfit_only_without_another_cause(build, body, step, remedy):
    model, _ = build(body, f'def step(self, x):\n  {step}')
    with device(), pytest.raises(ModelError) as refusal, explained('run a step'):
        sys.modules['mine'].step(model, torch.ones(2, 2, device='cuda'))
    assert remedy in refusal.value.remedy


def test_old_tensor_types_and_generators_work_in_constructors_and_steps(build):
    top = """
        Floats = torch.cuda.FloatTensor
        def step(self):
            own = torch.Generator(device=self.conv.bias.device).manual_seed(1)
            assert isinstance(own, torch.Generator) and isinstance(Floats(1), Floats)
            noise = torch.randn(512, 512, device=own.device, generator=self.draws)
            return noise.normal_(generator=own) * self.a * self.b
    """
    body = """
        self.draws = torch.Generator(device='cuda')
        self.a = torch.cuda.FloatTensor(512, 512).normal_(generator=self.draws)
        self.b = torch.ones(512, 512).type(torch.cuda.HalfTensor)
    """
    model, said = build(body, top)
    with device(model) as meter:
        before = meter.now
        assert sys.modules['mine'].step(model).is_meta and not said
        assert meter.now - before == 512 * 512 * (4 + 2)


@pytest.mark.parametrize(
    ('top', 'body', 'doubt'),
    [
        ('BIG = torch.cuda.get_device_properties(0).total_memory > 2**35', 'pass', 'memory'),
        ('', 'self.wide = "A100" in torch.cuda.get_device_name(0)', 'name'),
        ('NAME = torch.cuda.get_device_properties(0).name', 'pass', 'name'),
        ('print(torch.cuda.get_device_name())', 'pass', None),
    ],
)
def test_an_invented_answer_about_the_card_is_doubted_in_every_trace(build, top, body, doubt):
    model, _ = build(body, top)
    remarks.begin((7, 5))
    expected = [f"mine.py asked for the card's {doubt}"] if doubt else []
    assert [said.partition(',')[0] for said in doubts_of(model)] == expected


@pytest.mark.parametrize(
    ('capability', 'version', 'answers'),
    [((8, 0), (1, 13), [1, 1]), ((7, 5), (2, 1), [0, 0]), ((7, 5), (2, 3), [1, 0])],
)
def test_bf16_follows_the_card_and_its_torch(build, own_code, capability, version, answers):
    mine = own_code('import torch\ndef ask(slow): return torch.cuda.is_bf16_supported(slow)')
    remarks.begin(capability, version)
    with early_cuda():
        assert [mine.ask(True), mine.ask(False)] == answers


def test_kernels_that_training_is_taken_to_have_are_listed(build):
    model, _ = build(top='import xformers.ops, DCNv3')
    assert 'kernels of DCNv3, xformers' in remarks_on(model)['assumptions'][0]


@pytest.mark.parametrize(
    ('allowed', 'source', 'is_skipped'),
    [
        (True, '', True),
        (False, '', False),
        (True, '@register_module(force=True)\nclass FPN: pass', True),
        (True, '@register_module(force=True)\nclass Head: pass', False),
        (True, '@register_module()\nclass Head: pass', False),
    ],
)
def test_allow_failed_imports_is_a_guard_unless_the_config_needs_the_module(
    own_code, generation, allowed, source, is_skipped
):
    framework._try_import.cache_clear()
    own_code('', fast=f'import xformers\nregister_module = lambda **_: id\n{source}')
    listed = {'imports': ['fast'], 'allow_failed_imports': allowed}
    tree = {'model': {'type': 'Head', 'neck': {'type': 'FPN'}}, 'custom_imports': listed}
    _, warnings = activate(LoadedConfig(tree, 'mmdet', generation))
    assert ('fast' not in sys.modules) == is_skipped
    assert ['add --import xformers' in each for each in warnings] == [True] * is_skipped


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


def test_a_guarded_kernel_package_that_decorates_regardless_is_taken_to_be_there(build):
    top = 'try: import triton\nexcept ImportError: triton = None\n@triton.jit\ndef kernel(): pass'
    model, _ = build('self.fast = triton is not None', top)
    assert model.fast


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
