# RetinaNet with ResNet-50 and FPN on COCO, for mmdet 2. Written for one GPU with 16 images.
model = dict(
    type='RetinaNet',
    backbone=dict(
        type='ResNet', depth=50, frozen_stages=1, norm_eval=True,
        init_cfg=dict(type='Pretrained', checkpoint='torchvision://resnet50')),
    neck=dict(
        type='FPN', in_channels=[256, 512, 1024, 2048], out_channels=256, num_outs=5,
        start_level=1, add_extra_convs='on_input'),
    bbox_head=dict(
        type='RetinaHead', in_channels=256, num_classes=80,
        loss_cls=dict(type='FocalLoss', use_sigmoid=True), loss_bbox=dict(type='L1Loss')),
    train_cfg=dict(
        assigner=dict(type='MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.4),
        allowed_border=-1, pos_weight=-1),
    test_cfg=dict(
        nms_pre=1000, score_thr=0.05, max_per_img=100, nms=dict(type='nms', iou_threshold=0.5)))

normalize = dict(type='Normalize', mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])
held_out = dict(
    type='CocoDataset', img_prefix='data/coco/val2017/',
    ann_file='data/coco/annotations/instances_val2017.json',
    pipeline=[
        dict(type='LoadImageFromFile'),
        dict(type='MultiScaleFlipAug', img_scale=(1333, 800), transforms=[
            dict(type='Resize', keep_ratio=True),
            dict(type='RandomFlip'),
            normalize,
            dict(type='Pad', size_divisor=32),
            dict(type='DefaultFormatBundle'),
            dict(type='Collect', keys=['img']),
        ]),
    ])
data = dict(
    samples_per_gpu=16,
    workers_per_gpu=4,
    train=dict(
        type='CocoDataset', img_prefix='data/coco/train2017/',
        ann_file='data/coco/annotations/instances_train2017.json',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='Resize', img_scale=(1333, 800), keep_ratio=True),
            dict(type='RandomFlip', flip_ratio=0.5),
            normalize,
            dict(type='Pad', size_divisor=32),
            dict(type='DefaultFormatBundle'),
            dict(type='Collect', keys=['img', 'gt_bboxes', 'gt_labels']),
        ]),
    val=held_out,
    test=held_out)
evaluation = dict(interval=1, metric='bbox')

runner = dict(type='EpochBasedRunner', max_epochs=12)
optimizer = dict(type='SGD', lr=0.01, momentum=0.9, weight_decay=1e-4)
optimizer_config = dict(grad_clip=None)
lr_config = dict(policy='step', step=[8, 11], warmup='linear', warmup_iters=500, warmup_ratio=0.001)

checkpoint_config = dict(interval=1)
log_config = dict(interval=50, hooks=[dict(type='TextLoggerHook')])
dist_params = dict(backend='nccl')
log_level = 'INFO'
load_from = None
resume_from = None
workflow = [('train', 1)]
