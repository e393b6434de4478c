# SegFormer-B2 on ADE20K, for mmseg 0. Written for one GPU with 16 crops.
model = dict(
    type='EncoderDecoder',
    backbone=dict(
        type='MixVisionTransformer', embed_dims=64, num_layers=[3, 4, 6, 3],
        num_heads=[1, 2, 5, 8], drop_path_rate=0.1,
        init_cfg=dict(type='Pretrained', checkpoint='pretrain/mit_b2.pth')),
    decode_head=dict(
        type='SegformerHead', in_index=[0, 1, 2, 3], in_channels=[64, 128, 320, 512],
        channels=256, num_classes=150, norm_cfg=dict(type='BN')),
    test_cfg=dict(mode='whole'))

normalize = dict(type='Normalize', mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])
held_out = dict(
    type='ADE20KDataset', data_root='data/ade/ADEChallengeData2016',
    img_dir='images/validation', ann_dir='annotations/validation',
    pipeline=[
        dict(type='LoadImageFromFile'),
        dict(type='MultiScaleFlipAug', img_scale=(2048, 512), transforms=[
            dict(type='Resize', keep_ratio=True),
            dict(type='RandomFlip'),
            normalize,
            dict(type='ImageToTensor', keys=['img']),
            dict(type='Collect', keys=['img']),
        ]),
    ])
data = dict(
    samples_per_gpu=16,
    workers_per_gpu=4,
    train=dict(
        type='ADE20KDataset', data_root='data/ade/ADEChallengeData2016',
        img_dir='images/training', ann_dir='annotations/training',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', reduce_zero_label=True),
            dict(type='Resize', img_scale=(2048, 512), ratio_range=(0.5, 2.0)),
            dict(type='RandomCrop', crop_size=(512, 512)),
            dict(type='RandomFlip', prob=0.5),
            normalize,
            dict(type='Pad', size=(512, 512)),
            dict(type='DefaultFormatBundle'),
            dict(type='Collect', keys=['img', 'gt_semantic_seg']),
        ]),
    val=held_out,
    test=held_out)
evaluation = dict(interval=16000, metric='mIoU', pre_eval=True)

runner = dict(type='IterBasedRunner', max_iters=160000)
optimizer = dict(
    type='AdamW', lr=6e-5, weight_decay=0.01,
    paramwise_cfg=dict(custom_keys=dict(head=dict(lr_mult=10), norm=dict(decay_mult=0))))
optimizer_config = dict()
lr_config = dict(
    policy='poly', by_epoch=False, min_lr=0, warmup='linear', warmup_iters=1500, warmup_ratio=1e-6)

checkpoint_config = dict(by_epoch=False, interval=16000)
log_config = dict(interval=50, hooks=[dict(type='TextLoggerHook', by_epoch=False)])
dist_params = dict(backend='nccl')
log_level = 'INFO'
load_from = None
resume_from = None
workflow = [('train', 1)]
