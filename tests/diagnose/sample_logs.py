"""Pieces of logs, in the forms that the frameworks, torch and slurm print."""

import json
from pathlib import Path

from click.testing import CliRunner

from mmfit.cli import main

STAMP = '2024/03/02 10:11:12 - mmengine - INFO - '
LEGACY_STAMP = '2022-03-02 10:11:12,131 - mmcls - INFO - '
FULL_CARD = (
    'RuntimeError: CUDA out of memory. Tried to allocate 392.00 MiB (GPU 0; 14.76 GiB total '
    'capacity; 13.20 GiB already allocated; 121.75 MiB free; 13.61 GiB reserved in total by '
    'PyTorch)\n'
)
VALIDATION_BAR = '[>>>>>     ] 400/800, 6.5 task/s, elapsed: 61s, ETA:    61s'
SLURM_KILL = (
    'slurmstepd: error: Detected 2 oom-kill event(s) in StepId=4411.0 cgroup. Some of your '
    'processes may have been killed by the cgroup out-of-memory handler.\n'
)


def diagnose(content, *args, name='job.log'):
    """Saves the content in the current folder. Returns the command's JSON and its `status`."""
    content = content.encode() if isinstance(content, str) else content
    if name != '-':
        Path(name).write_bytes(content)
    result = CliRunner().invoke(main, ['diagnose', name, '--json', *args], input=content)
    # Before click 8.2 this holds standard error too, where a slow run reports its progress.
    document, _ = json.JSONDecoder().raw_decode(result.stdout, result.stdout.index('{\n'))
    return {**document, 'status': result.exit_code}


def engine_lines(readings):
    return ''.join(
        f'{STAMP}Epoch(train)  [1][{50 * at:>4}/7330]  lr: 1.9820e-03  eta: 5:01:02  time: 0.2104  '
        f'data_time: 0.0071  memory: {mib}  loss: 1.2034\n'
        for at, mib in enumerate(readings, 1)
    )


def engine_val_lines(readings):
    return ''.join(
        f'{STAMP}Epoch(val)  [1][{50 * at:>4}/5000]    eta: 0:04:10  time: 0.0511  '
        f'data_time: 0.0020  memory: {mib}  \n'
        for at, mib in enumerate(readings, 1)
    )


def legacy_lines(readings):
    return ''.join(
        f'{LEGACY_STAMP}Epoch [1][{100 * at}/5005]\tlr: 1.000e-03, eta: 2 days, 1:02:03, '
        f'time: 0.412, data_time: 0.031, memory: {mib}, loss: 6.9012\n'
        for at, mib in enumerate(readings, 1)
    )


def traceback(*functions):
    lines = (
        f'  File "/env/mmengine/runner/loops.py", line 12, in {function}\n    call()\n'
        for function in ('<module>', 'train', 'run', *functions)
    )
    return 'Traceback (most recent call last):\n' + ''.join(lines)


def frames(*places):
    """Each is `file:function`."""
    pairs = (place.split(':') for place in places)
    return ''.join(f'  File "/env/{file}", line 3, in {name}\n    call()\n' for file, name in pairs)


def engine_header(config, card='Tesla T4', gpus=1, torch='2.1.0+cu118'):
    return (
        f'{STAMP}\n{"-" * 60}\nSystem environment:\n    sys.platform: linux\n'
        f'    CUDA available: True\n    GPU 0,1,2,3: {card}\n    PyTorch: {torch}\n'
        '    PyTorch compiling details: PyTorch built with:\n  - GCC 9.3\n\n'
        f'Runtime environment:\n    cudnn_benchmark: False\n    GPU number: {gpus}\n{"-" * 60}\n\n'
        f'{STAMP}Config:\n{config}\n{STAMP}Checkpoints will be saved to work_dirs/job.\n'
    )


def legacy_header(config, card='Tesla V100-SXM2-16GB', release=''):
    return (
        f'{LEGACY_STAMP}Environment info:\n{"-" * 60}\nsys.platform: linux\n'
        f'GPU 0,1,2,3,4,5,6,7: {card}\nPyTorch: 1.8.1\n{release}\n{"-" * 60}\n\n'
        f'{LEGACY_STAMP}Distributed training: True\n{LEGACY_STAMP}Config:\n{config}\n'
        f'{LEGACY_STAMP}Set random seed to 0, deterministic: False\n'
    )


ENGINE_CONFIG = """\
default_scope = 'mmpretrain'
model = dict(
    backbone=dict(depth=18, out_indices=(3, ), type='ResNet'),
    head=dict(in_channels=512, num_classes=10, type='LinearClsHead'),
    neck=dict(type='GlobalAveragePooling'),
    type='ImageClassifier')
optim_wrapper = dict(optimizer=dict(lr=0.1, momentum=0.9, type='SGD'))
train_cfg = dict(by_epoch=True, max_epochs=10)
train_dataloader = dict(
    batch_size=64,
    dataset=dict(
        data_prefix='数据/train',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(scale=224, type='RandomResizedCrop'),
            dict(type='PackInputs'),
        ],
        type='CustomDataset'),
    num_workers=8,
    persistent_workers=True,
    sampler=dict(shuffle=True, type='DefaultSampler'))
"""

SEGMENTOR_CONFIG = """\
model = dict(
    type='EncoderDecoder',
    backbone=dict(type='ResNet', depth=18),
    decode_head=dict(type='FCNHead', in_channels=512, channels=8, num_classes=3),
    test_cfg=dict(mode='whole'))
data = dict(
    samples_per_gpu=2,
    workers_per_gpu=2,
    train=dict(type='CustomDataset', img_dir='tiles/train', ann_dir='masks', pipeline=[
        dict(type='LoadImageFromFile'),
        dict(type='LoadAnnotations'),
        dict(type='RandomCrop', crop_size=(64, 64)),
        dict(type='RandomFlip', prob=0.5),
        dict(type='Normalize', mean=[0, 0, 0], std=[1, 1, 1]),
        dict(type='DefaultFormatBundle'),
        dict(type='Collect', keys=['img', 'gt_semantic_seg'])]),
    val=dict(type='CustomDataset', img_dir='tiles/val', ann_dir='masks', pipeline=[
        dict(type='LoadImageFromFile'),
        dict(type='MultiScaleFlipAug', img_scale=(128, 128), transforms=[
            dict(type='Resize', keep_ratio=True),
            dict(type='RandomFlip'),
            dict(type='Normalize', mean=[0, 0, 0], std=[1, 1, 1]),
            dict(type='ImageToTensor', keys=['img']),
            dict(type='Collect', keys=['img'])])]))
optimizer = dict(type='SGD', lr=0.01)
optimizer_config = dict()
lr_config = dict(policy='poly', by_epoch=False)
runner = dict(type='IterBasedRunner', max_iters=100)
evaluation = dict(interval=50, metric='mIoU')
"""
