import pytest

from mmfit.config.header import Header
from mmfit.config.lint import lint
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.writer.child import render_child
from mmfit.core.job import Target, Workload
from tests.config.config_samples import engine, mmcv1, write

BASE = """
default_scope = 'mmdet'
data_root = 'coco'
train_pipeline = [dict(type='Resize', scale=(8, 8))]
optimizer = dict(type='SGD', lr=0.1)
model = dict(type='RetinaNet')
train_dataloader = dict(batch_size=2, dataset=dict(root=data_root, pipeline=train_pipeline))
optim_wrapper = dict(optimizer=optimizer)
train_cfg = dict(by_epoch=True, max_epochs=1)
"""


@pytest.mark.parametrize(
    'config, expected',
    [
        (engine(data=dict(samples_per_gpu=1)), 'Use train_dataloader.batch_size'),
        (engine(fp16=dict(loss_scale=512.0)), 'AmpOptimWrapper'),
        (engine(optimizer_config=dict(cumulative_iters=2)), 'Use optim_wrapper'),
        (mmcv1(train_dataloader=dict(batch_size=1)), 'Use data.samples_per_gpu'),
        (mmcv1(optim_wrapper=dict(accumulative_counts=2)), 'optimizer_config'),
        (mmcv1('mmseg', fp16=dict(loss_scale=512.0)), 'mmseg ignores fp16'),
        (mmcv1('mmcls', auto_scale_lr=dict(enable=True)), 'ignores auto_scale_lr'),
        (mmcv1(data=dict(imgs_per_gpu=4, samples_per_gpu=1)), 'data.imgs_per_gpu=4 does'),
        (mmcv1(custom_hooks=[dict(type='GradientCumulativeOptimizerHook')]), 'a second time'),
    ],
)
def test_keys_that_the_framework_ignores(config, expected):
    (warning,) = lint(config)
    assert expected in warning


@pytest.mark.parametrize(
    'body, dead',
    [
        ('train_pipeline = [dict(type="Resize", scale=(4, 4))]', 'train_pipeline'),
        ('data_root = "mine"', 'data_root'),
        ('optimizer = dict(lr=0.5)', 'optimizer'),
        ('_base_.train_pipeline[0].scale = (4, 4)', 'train_pipeline'),
        ('data_root = "coco"', None),
        ('note = "anything"', None),
        ('data_root = "mine"\ntrain_dataloader = dict(dataset=dict(root=data_root))', None),
        ('train_pipeline = [dict(type="Resize", scale=(8, 8))]', None),
    ],
)
def test_reassigned_variables_that_reach_nothing(workers, tmp_path, body, dead):
    write(tmp_path / 'base.py', BASE)
    config = workers.load(write(tmp_path / 'mine.py', f'_base_ = "base.py"\n{body}\n'))
    assert [warning.partition(',')[0] for warning in lint(config)] == (
        [f'mine.py sets {dead}'] if dead else []
    )


def test_variables_are_just_as_dead_in_options_and_dumps(workers, tmp_path):
    base = write(tmp_path / 'base.py', BASE)
    (warning,) = lint(workers.load(base, ['data_root=mine']))
    assert warning.startswith('--cfg-options sets data_root')
    tree = workers.load(base).tree
    assert lint(workers.load(write(tmp_path / 'dump.py', tree))) == ()
    (warning,) = lint(workers.load(write(tmp_path / 'dump.py', {**tree, 'train_pipeline': []})))
    assert 'train_pipeline' in warning


def test_a_lazy_config_ignores_custom_imports(workers, tmp_path):
    text = f'from mmengine.optim import OptimWrapper\n{BASE}custom_imports = dict(imports=["json"])'
    (warning,) = lint(workers.load(write(tmp_path / 'lazy.py', text)))
    assert 'ignores custom_imports' in warning


def test_resume_is_a_concern_only_once_the_config_is_fitted(workers, tmp_path):
    config = workers.load(write(tmp_path / 'base.py', BASE + 'resume = True'))
    assert lint(config) == ()
    output = tmp_path / 'fitted.py'
    header = Header(Target(), Workload(), find_recipe(config, 1))
    (warning,) = lint(workers.load(write(output, render_child(config, (), output, header).text)))
    assert 'undoes the fit' in warning
