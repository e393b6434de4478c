"""Time and host RAM of an estimate at mmfit's limits, and of the refusal beyond them."""

from __future__ import annotations

import json
import shutil
import sys
from typing import Any, Iterator

from cases import PACKAGES, Case, stock_configs
from watching import watch

from mmfit.estimation.limits import MOST_OBJECTS, SQUARE_SIDE
from mmfit.stacks import Workers, cache_dir

_TARGET_SECONDS, _TARGET_MIB = 120, 4096
_KILLED_AT = {'most_seconds': 2 * _TARGET_SECONDS, 'most_mib': 2 * _TARGET_MIB}
_LARGEST_FILES = ('--image-size', f'{SQUARE_SIDE}x{SQUARE_SIDE}')
_MOST_OBJECTS = ('--objects', str(MOST_OBJECTS))
_MODELS = (  # with a batch that about fills the largest card
    ('mmpretrain', 'resnet/resnet50_8xb32_in1k.py', 2048),
    ('mmcls', 'resnet/resnet18_8xb16_cifar10.py', 32768),
    ('mmseg1', 'pspnet/pspnet_r50-d8_4xb4-80k_ade20k-512x512.py', 100),
    ('mmseg0', 'pspnet/pspnet_r50-d8_512x512_80k_ade20k.py', 100),
    ('mmdet3', 'retinanet/retinanet_r50_fpn_1x_coco.py', 120),
    ('mmdet3', 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py', 160),
    ('mmdet3', 'mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', 100),
    ('mmdet3', 'yolox/yolox_tiny_8xb8-300e_coco.py', 400),
    ('mmdet3', 'rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py', 64),
    ('mmdet3', 'detr/detr_r50_8xb2-150e_coco.py', 40),
    ('mmdet3', 'solo/solo_r50_fpn_1x_coco.py', 50),
    ('mmdet3', 'solov2/solov2_r50_fpn_1x_coco.py', 50),
    ('mmdet2', 'retinanet/retinanet_r50_fpn_1x_coco.py', 120),
    ('mmdet2', 'mask_rcnn/mask_rcnn_r50_fpn_1x_coco.py', 100),
    ('mmdet2', 'detr/detr_r50_8x2_150e_coco.py', 40),
    ('mmdet2', 'solo/solo_r50_fpn_1x_coco.py', 50),
)
_BEYOND = {
    'files': ('--image-size', '30000x30000'),
    'objects': ('--objects', '100000'),
    'batch': ('--cfg-options', 'train_dataloader.batch_size=100000'),
}


def jobs(workers: Workers) -> Iterator[Case]:
    folders = {label: stock_configs(label, workers) for label in PACKAGES}
    for label, relative, batch in _MODELS:
        package, generation = PACKAGES[label]
        key = 'data.samples_per_gpu' if generation == 'mmcv1' else 'train_dataloader.batch_size'
        filling = ('--cfg-options', f'{key}={batch}')
        extremes: dict[str, tuple[str, ...]] = {'batch': filling}
        if 'cifar' not in relative:  # its pipeline never resizes
            extremes['all'] = (*_LARGEST_FILES, *_MOST_OBJECTS, *filling)
        if package == 'mmdet':
            extremes.update(objects=_MOST_OBJECTS, crowded=('--objects', '800'))
        path = folders[label] / relative
        for name, options in extremes.items():
            yield Case(f'{label}/{path.parent.name}/{name}', label, path, 'within', options=options)
    path = folders['mmdet3'] / 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'
    for name, options in _BEYOND.items():
        yield Case(f'beyond/{name}', 'mmdet3', path, 'beyond', options=options)


def measure(case: Case) -> dict[str, Any]:
    shutil.rmtree(cache_dir() / 'traces', ignore_errors=True)
    estimate = ['estimate', str(case.config), '--gpu', 'b200', '--json', *case.options]
    run = watch([sys.executable, '-m', 'mmfit', *estimate], **_KILLED_AT)
    answered = run.status in (0, 1)
    as_meant = answered if case.group == 'within' else 'beyond the limit' in run.errors
    record = {
        'met': as_meant and run.seconds <= _TARGET_SECONDS and run.rss_mib <= _TARGET_MIB,
        'seconds': run.seconds,
        'cpu_seconds': run.cpu_seconds,
        'rss_mib': run.rss_mib,
        'silent_seconds': run.silent_seconds,
    }
    if answered:
        record['required_mib'] = json.loads(run.output)['train']['required_mib']
    elif not as_meant:
        record['error'] = run.errors.rpartition('Error: ')[2][:300] or f'status {run.status}'
    return record
