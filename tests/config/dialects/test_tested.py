"""A config as each generation's test script reads it."""

from dataclasses import replace

import pytest

from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Edit

DATA = dict(type='CustomDataset', pipeline=[dict(type='LoadImageFromFile'), dict(type='Pack')])


def legacy(package, data=(), **keys):
    tree = dict(
        model={}, data={**dict(samples_per_gpu=8, train=DATA, test=DATA), **dict(data)}, **keys
    )
    return dialect_for(LoadedConfig(tree, package, 'mmcv1'))


def settings_in_test(dialect):
    return dialect_for(dialect.tested(tta=False)).settings()


@pytest.mark.parametrize(
    ('package', 'data', 'batch'),
    [
        ('mmcls', {}, 8),
        ('mmseg', {}, 1),
        ('mmdet', {'val_dataloader': dict(samples_per_gpu=4)}, 1),
        ('mmdet', {'test_dataloader': dict(samples_per_gpu=4)}, 4),
        ('mmdet', {'test': [DATA, {**DATA, 'samples_per_gpu': 6}]}, 6),
        ('mmdet', {'test': [DATA], 'test_dataloader': dict(samples_per_gpu=4)}, 1),
    ],
)
def test_the_test_batch_is_read_and_set_where_the_script_takes_it(package, data, batch):
    dialect = legacy(package, data)
    assert settings_in_test(dialect).val_batch == batch
    edited = dialect_for(dialect.config.edited(dialect.val_batch(2, 'test')))
    assert (settings_in_test(edited).val_batch, edited.settings()) == (2, dialect.settings())


def test_only_the_top_level_fp16_reaches_a_legacy_test():
    hooked = legacy('mmseg', optimizer_config=dict(type='Fp16OptimizerHook'))
    assert (hooked.settings().val_amp, settings_in_test(hooked).val_amp) == (True, False)
    top = legacy('mmseg', fp16={})
    assert (top.settings().val_amp, settings_in_test(top).val_amp) == (False, True)


def test_tta_is_refused_where_the_script_would_refuse_it():
    engine = LoadedConfig(dict(model={}, test_dataloader=dict(dataset=DATA)), 'mmseg', 'mmengine')
    joined = dict(type='ConcatDataset', datasets=[DATA, DATA])
    for dialect, cause in [
        (dialect_for(engine), 'no tta_pipeline'),
        (dialect_for(replace(engine, package='mmpose')), 'no such option'),
        (dialect_for(engine.edited([Edit(('test_dataloader', 'dataset'), joined)])), 'joins'),
        (legacy('mmdet'), 'no such option'),
        (legacy('mmseg'), 'not a MultiScaleFlipAug'),
    ]:
        with pytest.raises(MMFitError, match=cause):
            dialect.tested(tta=True)
