"""Tiny mmyolo configs without BatchNorm, whose statistics no accumulation keeps."""

from tests.config.tiny_jobs import CLASSES, SIDE

NORM = dict(type='GN', num_groups=1)
SIZE = dict(deepen_factor=0.1, widen_factor=0.125, norm_cfg=NORM)
CHANNELS = [256, 512, 1024]
ANCHORS = [[(16, 16)], [(32, 32)], [(64, 64)]]
LR, DECAY, EPOCHS = 0.002, 0.05, 2


def _head(name):
    module = dict(num_classes=2, in_channels=CHANNELS, widen_factor=SIZE['widen_factor'])
    if name == 'YOLOv8Head':
        module.update(reg_max=5)  # first boxes of the objects' size: it counts matches as 1 or more
    if name in ('YOLOv6Head', 'YOLOv8Head'):
        return dict(type=name, head_module=dict(type=f'{name}Module', norm_cfg=NORM, **module))
    if name == 'YOLOv7Head':
        module.update(in_channels=[32, 64, 128], widen_factor=1.0)
    priors = dict(type='mmdet.YOLOAnchorGenerator', base_sizes=ANCHORS, strides=[8, 16, 32])
    module.update(type=f'{name}Module', num_base_priors=1)
    # One loss is written out, and the others are left to the head's defaults.
    objectness = dict(type='mmdet.CrossEntropyLoss', use_sigmoid=True, loss_weight=0.7)
    return dict(type=name, head_module=module, prior_generator=priors, loss_obj=objectness)


def tiny_yolo(head, root, batch, annotations='coco.json', warm_up=0):
    assigner = dict(type='BatchTaskAlignedAssigner', num_classes=2, topk=10, alpha=0, beta=1)
    load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations', with_bbox=True)]
    pack = dict(type='mmdet.PackDetInputs', meta_keys=('img_shape',))
    dataset = dict(type='YOLOv5CocoDataset', ann_file=f'{root}/{annotations}')
    dataset.update(data_prefix=dict(img=f'{root}/images'), metainfo=dict(classes=CLASSES))
    dataset.update(pipeline=[*load, dict(type='LetterResize', scale=(SIDE, SIDE)), pack])
    optimizer = dict(type='SGD', lr=LR, momentum=0.9, weight_decay=DECAY, nesterov=True)
    schedule = dict(type='YOLOv5ParamSchedulerHook', max_epochs=EPOCHS, lr_factor=0.1)
    return dict(
        default_scope='mmyolo',
        model=dict(
            type='YOLODetector',
            use_syncbn=False,
            data_preprocessor=dict(type='YOLOv5DetDataPreprocessor', mean=[0] * 3, std=[255] * 3),
            backbone=dict(type='YOLOv5CSPDarknet', **SIZE),
            neck=dict(type='YOLOv5PAFPN', in_channels=CHANNELS, out_channels=CHANNELS, **SIZE),
            bbox_head=_head(head),
            train_cfg=dict(assigner=assigner, initial_epoch=0, initial_assigner=assigner),
        ),
        train_dataloader=dict(
            batch_size=batch,
            dataset=dataset,
            sampler=dict(type='DefaultSampler', shuffle=False),
            collate_fn=dict(type='yolov5_collate'),
        ),
        train_cfg=dict(type='EpochBasedTrainLoop', max_epochs=EPOCHS),
        optim_wrapper=dict(
            type='OptimWrapper',
            constructor='YOLOv5OptimizerConstructor',
            paramwise_cfg=dict(base_total_batch_size=1),  # so that every batch scales the decay
            optimizer={**optimizer, 'batch_size_per_gpu': batch},
            clip_grad=dict(max_norm=10.0),
        ),
        default_hooks=dict(
            checkpoint=None,
            param_scheduler={**schedule, 'warmup_epochs': 0, 'warmup_mim_iter': warm_up},
        ),
        env_cfg=dict(dist_cfg=dict(backend='gloo')),
        randomness=dict(seed=0),
        log_level='WARNING',
    )
