"""Small configs of each package, as trees and as files."""

import pprint

from mmfit.config import dialect_for
from mmfit.config.header import Recipe
from mmfit.core.job import LoadedConfig

MODELS = {
    'mmdet': dict(
        type='RetinaNet', backbone=dict(type='ResNet'), bbox_head=dict(type='RetinaHead')
    ),
    'mmseg': dict(type='EncoderDecoder', backbone=dict(type='ResNet'), decode_head=dict()),
    'mmcls': dict(type='ImageClassifier', backbone=dict(type='ResNet'), head=dict()),
}


def mmcv1(package='mmdet', data=None, **settings):
    loaders = dict(samples_per_gpu=4, workers_per_gpu=2) if data is None else data
    tree = dict(
        model=MODELS[package],
        data={'train': dict(type='Data', data_root='a'), 'val': dict(type='Data'), **loaders},
        optimizer=dict(type='SGD', lr=0.02),
        optimizer_config=dict(grad_clip=dict(max_norm=5)),
        lr_config=dict(policy='step', step=[8, 11]),
        runner=dict(type='EpochBasedRunner', max_epochs=12),
    )
    return LoadedConfig({**tree, **settings}, package, 'mmcv1')


def engine(loader=None, **settings):
    tree = dict(
        default_scope='mmdet',
        model=MODELS['mmdet'],
        train_dataloader={
            'batch_size': 4,
            'dataset': dict(type='Data', data_root='a'),
            **(loader or {}),
        },
        val_dataloader=dict(batch_size=2, dataset=dict(type='Data')),
        optim_wrapper=dict(type='OptimWrapper', optimizer=dict(type='SGD', lr=0.02)),
        train_cfg=dict(type='EpochBasedTrainLoop', max_epochs=12),
    )
    return LoadedConfig({**tree, **settings}, 'mmdet', 'mmengine')


def recipe_for(config, gpus):
    """The recipe of a config that was written for `gpus` GPUs."""
    settings = dialect_for(config).settings()
    total = gpus * settings.train_batch * settings.accumulation
    return Recipe(total, 'the test', gpus * settings.train_batch, total, gpus)


def changed(config, changes):
    return config.edited(edit for change in changes for edit in change.edits)


def write(path, content):
    """Save text as it is, or a tree as a Python config."""
    if isinstance(content, dict):
        lines = (
            f'{key} = {pprint.pformat(item, sort_dicts=False)}' for key, item in content.items()
        )
        content = '\n'.join(lines) + '\n'
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    return path


def engine_tree(**keys):
    return {'model': {'type': 'Net'}, 'train_dataloader': {'dataset': {'type': 'Data'}}, **keys}
