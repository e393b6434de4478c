# Swin-T on ImageNet, for mmcls 0. Written for one GPU with 256 images.
model = dict(
    type='ImageClassifier',
    backbone=dict(type='SwinTransformer', arch='tiny', img_size=224, drop_path_rate=0.2),
    neck=dict(type='GlobalAveragePooling'),
    head=dict(
        type='LinearClsHead', in_channels=768, num_classes=1000,
        loss=dict(type='LabelSmoothLoss', label_smooth_val=0.1, mode='original')))

normalize = dict(type='Normalize', mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])
held_out = dict(
    type='ImageNet', data_prefix='data/imagenet/val', ann_file='data/imagenet/meta/val.txt',
    pipeline=[
        dict(type='LoadImageFromFile'),
        dict(type='Resize', size=(256, -1)),
        dict(type='CenterCrop', crop_size=224),
        normalize,
        dict(type='ImageToTensor', keys=['img']),
        dict(type='Collect', keys=['img']),
    ])
data = dict(
    samples_per_gpu=256,
    workers_per_gpu=8,
    train=dict(
        type='ImageNet', data_prefix='data/imagenet/train',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='RandomResizedCrop', size=224),
            dict(type='RandomFlip', flip_prob=0.5),
            normalize,
            dict(type='ImageToTensor', keys=['img']),
            dict(type='ToTensor', keys=['gt_label']),
            dict(type='Collect', keys=['img', 'gt_label']),
        ]),
    val=held_out,
    test=held_out)
evaluation = dict(interval=10, metric='accuracy')

runner = dict(type='EpochBasedRunner', max_epochs=300)
optimizer = dict(type='AdamW', lr=2.5e-4, weight_decay=0.05)
optimizer_config = dict(grad_clip=dict(max_norm=5.0))
lr_config = dict(
    policy='CosineAnnealing', by_epoch=False, min_lr_ratio=0.01,
    warmup='linear', warmup_iters=20, warmup_by_epoch=True, warmup_ratio=0.001)

checkpoint_config = dict(interval=10)
log_config = dict(interval=50, hooks=[dict(type='TextLoggerHook')])
dist_params = dict(backend='nccl')
log_level = 'INFO'
load_from = None
resume_from = None
workflow = [('train', 1)]
