"""Which changes to a base leave its child stale."""

import shutil

import pytest

from mmfit.config import dialect_for
from mmfit.config.header import Header
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.recipe.rebatch import rebatch
from mmfit.config.recipe.small_data import for_dataset
from mmfit.config.writer.child import render_child
from mmfit.core.job import Target, Workload
from mmfit.core.results import Change
from mmfit.planner.staleness import find_stale
from tests.config.config_samples import write

BASE = """\
_base_ = []
import random, time
default_scope = 'mmdet'
model = dict(type='RetinaNet', backbone=dict(type='ResNet', depth=18))
train_dataloader = dict(batch_size=4, num_workers=2, dataset=dict(type='Data', data_root='a'))
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.02, momentum=0.9))
train_cfg = dict(by_epoch=False, max_iters=1000, val_interval=500)
param_scheduler = [dict(type='StepLR', by_epoch=False, step_size=300, gamma=0.1)]
day = time.strftime('%F')
custom_hooks = [
    dict(type='EMAHook'),
    dict(type='Notes', name=f'run {day} {time.time_ns()}', seed=random.randrange(10**9),
         folder='{{fileDirname}}/notes', user='{{$NOTES_USER:nobody}}', every_epoch=1)]
del random, time
"""
LAZY = BASE.replace('_base_ = []\nimport random, time', 'from mmengine.optim import OptimWrapper')
LAZY = LAZY.partition('day =')[0]


@pytest.fixture
def fit(workers, in_tmp_path):
    def run(base, name='child.py', options=(), batch=2):
        config = workers.load(base, options)
        recipe = find_recipe(config, 1)
        amp = [Change('amp', dialect_for(config).amp(), 'fp16.')]
        changes = rebatch(config, recipe, 1, batch).changes if batch else amp
        output = base.with_name(name)
        header = Header(Target(), Workload(), recipe)
        return write(output, render_child(config, changes, output, header).text)

    return run


@pytest.fixture
def stale(workers):
    return lambda child: find_stale(workers.load(child), workers)


@pytest.mark.parametrize(
    'old, new, changed',
    [
        ('batch_size=4', 'batch_size=8', 'train_dataloader.batch_size'),
        ('lr=0.02', 'lr=0.04', 'the batch or lr'),
        ('max_iters=1000', 'max_iters=9000', 'train_cfg.max_iters'),
        ('gamma=0.1', 'gamma=0.5', 'param_scheduler'),
        ('every_epoch=1', 'every_epoch=2', 'custom_hooks'),
        ('val_interval=500', 'val_interval=500, val_begin=600', 'the iteration counts'),
        ('depth=18', 'depth=34', None),
        ('num_workers=2', 'num_workers=4', None),
        ('momentum=0.9', 'momentum=0.8', None),
        ("data_root='a'", "data_root='b'", None),
        ('step_size=300, gamma=0.1', 'gamma=0.1, step_size=100 * 3', None),
        ('%F', '%Y', None),
    ],
)
def test_only_what_the_child_was_worked_out_from_counts(fit, stale, tmp_path, old, new, changed):
    child = fit(write(tmp_path / 'base.py', BASE))
    write(tmp_path / 'base.py', BASE.replace(old, new))
    found = stale(child)
    assert changed in found.changed if changed else found is None


@pytest.mark.parametrize('base, name', [(LAZY, 'child.py'), (BASE, 'a.yaml'), (BASE, 'a.json')])
def test_every_kind_of_child_has_a_fingerprint(fit, stale, tmp_path, base, name):
    child = fit(write(tmp_path / 'base.py', base), name)
    assert stale(child) is None
    write(tmp_path / 'base.py', base.replace('step_size=300', 'step_size=400'))
    assert stale(child).child == name


def test_a_child_that_left_the_batch_alone_follows_a_new_schedule(fit, stale, tmp_path):
    child = fit(write(tmp_path / 'base.py', BASE), batch=None)
    write(tmp_path / 'base.py', BASE.replace('=4', '=8').replace('=1000', '=9').replace('02', '1'))
    assert stale(child) is None


def test_another_machine_sees_the_same_fingerprint(fit, stale, tmp_path, monkeypatch):
    def digests(child):
        return [line for line in child.read_text().split('\n') if '"base:' in line]

    child = fit(write(tmp_path / 'here' / 'base.py', BASE))
    shutil.copytree(tmp_path / 'here', tmp_path / 'some' / 'where')
    shutil.rmtree(tmp_path / 'here')
    monkeypatch.setenv('NOTES_USER', 'ci')
    child = tmp_path / 'some' / 'where' / child.name
    assert stale(child) is None
    assert digests(fit(child.with_name('base.py'), 'again.py')) == digests(child) != []


def test_what_cfg_options_overruled_may_change(fit, stale, tmp_path):
    child = fit(write(tmp_path / 'base.py', BASE), options=['train_cfg.max_iters=50'])
    write(tmp_path / 'base.py', BASE.replace('max_iters=1000', 'max_iters=9'))
    assert stale(child) is None
    write(tmp_path / 'base.py', BASE.replace('lr=0.02', 'lr=1'))
    assert stale(child).refit.endswith('-o child.py --force --cfg-options train_cfg.max_iters=50')


def test_a_stale_fit_further_down_the_chain_is_named_first(fit, stale, tmp_path):
    second = fit(fit(write(tmp_path / 'base.py', BASE)), 'second.py', batch=1)
    mine = write(tmp_path / 'mine.py', f'_base_ = {second.name!r}')
    assert stale(mine) is None
    write(tmp_path / 'base.py', BASE.replace('lr=0.02', 'lr=1'))
    assert stale(mine).child == 'child.py'


def test_a_child_of_a_packages_config_is_fresh(workers, stale, tmp_path):
    config = workers.load('mmdet::retinanet/retinanet_r50_fpn_1x_coco.py')
    recipe, output = find_recipe(config, 1), tmp_path / 'child.py'
    changes, _ = rebatch(config, recipe, 1, 1)
    text, _ = render_child(config, changes, output, Header(Target(), Workload(), recipe))
    assert stale(write(output, text)) is None
    tampered = text.replace('"base:param_scheduler": "', '"base:param_scheduler": "0')
    assert stale(write(output, tampered)).refit.startswith(f'mmfit fit {config.package_path} ')


def test_a_warm_up_that_a_small_dataset_left_alone_may_change(workers, stale, tmp_path):
    text = BASE.replace('by_epoch=False, max_iters=1000', 'by_epoch=True, max_epochs=3')
    base, output = write(tmp_path / 'net_8xb4.py', text), tmp_path / 'child.py'
    config = workers.load(base)
    recipe = for_dataset(find_recipe(config, 1), config, 1, images=60)
    changes, _ = rebatch(config, recipe, 1, 4)
    write(output, render_child(config, changes, output, Header(Target(), Workload(), recipe)).text)
    write(base, text.replace('step_size=300', 'step_size=30'))
    assert stale(output) is None
    write(base, text.replace('lr=0.02', 'lr=0.04'))
    assert stale(output)


def test_a_base_that_was_added_by_hand_is_not_taken_for_the_original(fit, stale, tmp_path):
    child = fit(write(tmp_path / 'base.py', BASE))
    write(tmp_path / 'logging_on.py', "log_level = 'DEBUG'")
    write(child, child.read_text().replace('_base_ = [', "_base_ = ['./logging_on.py', "))
    assert stale(child) is None
    write(tmp_path / 'base.py', BASE.replace('lr=0.02', 'lr=1'))
    assert stale(child).refit.startswith('mmfit fit base.py ')
