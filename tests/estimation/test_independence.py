"""An estimate depends on its config and what that reads, never on what ran before it."""

import gzip
import random

import pytest

from mmfit.core.errors import ModelError
from mmfit.core.job import Target
from mmfit.estimation.cards import find_card
from mmfit.estimation.estimator import Estimator
from mmfit.stacks import Workers

pytestmark = pytest.mark.worker

CONFIG = """\
default_scope = 'mmpretrain'
model = dict(type='ImageClassifier', backbone={backbone}, neck=dict(type='GlobalAveragePooling'),
             head=dict(type='ClsHead', loss=dict(type='CrossEntropyLoss')))
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type='DefaultSampler'),
    dataset=dict(type='ImageNet', data_root='absent', pipeline=[
        dict(type='LoadImageFromFile'), dict(type='Resize', scale=64), dict(type='PackInputs')]))
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))
train_cfg = dict(by_epoch=True, max_epochs=1)
"""
# Its weights take `mib` MiB, so an estimate shows whose class was built.
NET = """\
import os, sys, torch
from mmpretrain.registry import MODELS

@MODELS.register_module({name!r}, force={force})
class Net(torch.nn.Module):
    def __init__(self, **_):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(int({mib}) * 2**18))

    def forward(self, images):
        return (images * self.weight[0],)
"""
CHOOSER = """\
import importlib
from mmpretrain.registry import MODELS

@MODELS.register_module()
def chosen(module):
    importlib.import_module(module)
    return MODELS.build(dict(type='Net'))
"""
PATCH = """\
import torch
from mmpretrain.models import AlexNet

AlexNet.__init__ = lambda self, real=AlexNet.__init__: (
    real(self), self.register_parameter('extra', torch.nn.Parameter(torch.empty(50 * 2**18))))[0]
"""


def net(mib, name='Net', force=False):
    return NET.format(mib=mib, name=name, force=force)


def config(*imports, backbone='Net', **arguments):
    text = CONFIG.format(backbone=dict(type=backbone, **arguments))
    return text + f'custom_imports = dict(imports={list(imports)})\n' * bool(imports)


MODULES = {
    'nets/__init__.py': '',
    'nets/small.py': net(20),
    'nets/large.py': net(40),
    'nets/forced.py': net(60, force=True),
    'nets/override.py': net(80, 'AlexNet', force=True),
    'nets/patch.py': PATCH,
    'nets/chooser.py': CHOOSER,
    'nets/needy.py': '',
}
# Each config, with the MiB of its weights to the nearest ten.
JOBS = {
    'small': (config('nets.small'), 20),
    'large': (config('nets.large'), 40),
    'stock': (config(backbone='AlexNet'), 10),
    'forced_last': (config('nets.small', 'nets.forced'), 60),
    'override': (config('nets.override', backbone='AlexNet'), 80),
    'patched': (config('nets.patch', backbone='AlexNet'), 60),
    'unimported': (config('nets.needy'), 'unregistered'),
    'chooses_small': (config('nets.chooser', backbone='chosen', module='nets.small'), 20),
    'chooses_large': (config('nets.chooser', backbone='chosen', module='nets.large'), 40),
    'script': ("__import__('nets.override')\n" + config(backbone='AlexNet'), 80),
    'script_and_module': ("__import__('nets.small')\n" + config('nets.needy'), 20),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr('mmfit.estimation.estimator.cache_dir', lambda: tmp_path / 'cache')

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    write_files({**MODULES, **{f'{name}.py': text for name, (text, _) in JOBS.items()}})
    return write_files


def estimate(workers, name):
    """The MiB of the weights, the whole estimate, and whether it had to be traced."""
    estimator = Estimator(workers, Target())
    try:
        step = estimator.train(workers.load(f'{name}.py'))
    except ModelError as error:
        assert 'is not in the' in error.cause
        return 'unregistered', error.cause, False
    return round(step.breakdown.get('parameters', 0), -1), step, bool(estimator.traces_made)


@pytest.mark.parametrize(
    ('seed', 'names', 'orders'),
    [
        (0, ['small', 'large'], 1),
        pytest.param(2, ['stock', 'patched', 'unimported', 'script'], 1, marks=pytest.mark.slow),
        pytest.param(1, list(JOBS), 2, marks=pytest.mark.exhaustive),
    ],
)
@pytest.mark.slow
def test_any_order_and_any_cache_give_equal_answers(write, seed, names, orders, tmp_path):
    chance, first = random.Random(seed), {}
    for _ in range(orders):
        with Workers() as workers:
            for is_cold in (True, False):
                for name in chance.sample(names, len(names)):
                    mib, step, traced = estimate(workers, name)
                    assert mib == JOBS[name][1], name
                    assert step == first.setdefault(name, step), name
                    assert traced == (is_cold and mib != 'unregistered'), name
        for entry in (tmp_path / 'cache' / 'traces').iterdir():
            entry.unlink()


@pytest.mark.slow
@pytest.mark.parametrize('names', [('chooses_small', 'chooses_large'), ('script', 'stock')])
def test_code_that_no_config_lists_stays_with_its_config(write, names):
    with Workers() as workers:
        assert [estimate(workers, name)[0] for name in names] == [JOBS[name][1] for name in names]


@pytest.mark.slow
def test_a_script_imports_from_the_folder_of_each_run(write, monkeypatch, tmp_path):
    write({'job.py': "__import__('local')\n" + config()})
    for mib in (20, 40):
        write({f'{mib}/local.py': net(mib)})
        monkeypatch.chdir(tmp_path / str(mib))
        with Workers() as workers:
            assert estimate(workers, tmp_path / 'job')[0] == mib


def test_a_trace_is_kept_until_something_that_it_read_changes(write, monkeypatch, tmp_path):
    reader = net("int(open('mib.txt').read()) + int(os.getenv('MORE_MIB'))")
    write({'reader.py': reader, 'mib.txt': '10', 'job.py': config('reader')})
    monkeypatch.setenv('MORE_MIB', '00000000020')
    with Workers() as workers:
        assert estimate(workers, 'job')[::2] == (30, True)
        for name in ('TERM', 'COLUMNS', 'SHLVL', 'OLDPWD', 'SSH_TTY', 'CI_JOB_ID', 'USER'):
            monkeypatch.setenv(name, '77')
        write({'job_fit.py': '', 'work_dirs/log.txt': ''})
        assert estimate(workers, 'job')[::2] == (30, False)
        write({'mib.txt': '40'})
        assert estimate(workers, 'job')[::2] == (60, True)
    (entry,) = (tmp_path / 'cache' / 'traces').iterdir()
    stored = gzip.decompress(entry.read_bytes())
    assert b'MORE_MIB' in stored
    assert b'00000000020' not in stored


def test_stock_configs_share_a_warm_worker(write, workers, monkeypatch):
    write({'other.py': config('mmpretrain.models', 'mmfit.hooks', backbone='AlexNet')})
    estimate(workers, 'stock')
    monkeypatch.setattr('mmfit.stacks.pool.WorkerProcess', None)
    assert estimate(workers, 'other')[::2] == (10, True)


@pytest.mark.slow
def test_code_that_chose_by_the_card_when_imported_chooses_again_for_the_next(write):
    chooser = net('MIB').replace('\n\n', '\nMIB = 10 * torch.cuda.get_device_capability()[0]\n', 1)
    write({'by_card.py': chooser, 'job.py': config('by_card')})
    with Workers() as workers:
        for name, mib in (('t4', 70), ('h100', 90)):
            step = Estimator(workers, Target(find_card(name))).train(workers.load('job.py'))
            assert (round(step.breakdown['parameters'], -1), step.unfollowed) == (mib, ())


def on_cards(*names):
    """Each card's training step, and the traces that it took."""
    with Workers() as workers:
        for name in names:
            estimator = Estimator(workers, Target(find_card(name), torch=(2, 0)))
            yield estimator.train(workers.load('job.py')), estimator.traces_made


def test_cards_share_a_trace_in_which_nothing_asked_about_them(write):
    write({'job.py': config(backbone='AlexNet')})
    assert [made for _, made in on_cards('t4', 'v100-16gb', 'h100')] == [1, 0, 0]


def test_a_kernel_that_is_chosen_by_the_card_is_traced_for_each(write):
    attends = net(1).replace(
        'return (images * self.weight[0],)',
        'tokens = (images * self.weight[0]).half().reshape(2, 1, -1, 8)\n'
        '        attend = torch.nn.functional.scaled_dot_product_attention\n'
        '        return (attend(tokens, tokens, tokens, dropout_p=0.1).float().view_as(images),)',
    )
    write({'attends.py': attends, 'job.py': config('attends')})
    (volta, _), (ampere, made) = on_cards('v100-16gb', 'a100-40gb')
    assert made == 1
    assert volta.allocated_mib > ampere.allocated_mib + 18  # only Volta stores the weights
