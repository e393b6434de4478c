"""Tiny datasets and BatchNorm-free training configs for all six packages."""

import json
import random

from PIL import Image

IMAGES = 16
SIDE = 64
BATCH = 4
LR = 0.02
UPDATES = 12  # three epochs
WARM_UP = 4
DECAY_AT = 9

NORM = dict(type='GN', num_groups=2)
RESNET = dict(type='ResNet', depth=18, stem_channels=4, base_channels=4, norm_cfg=NORM)
SWIN = dict(
    type='SwinTransformer',
    embed_dims=4,
    depths=(2, 2, 2, 2),
    num_heads=(1, 1, 1, 1),
    window_size=2,
    drop_path_rate=0.0,
)
CHANNELS = [4, 8, 16, 32]
PIXELS = dict(mean=[128, 128, 128], std=[64, 64, 64])
CLASSES = ('cat', 'dog')
LOAD = dict(type='LoadImageFromFile')


def write_dataset(root):
    """Noise, with the same box in every image: detection losses divide by the positives."""
    rng = random.Random(0)
    coco = dict(images=[], annotations=[], info={})
    coco['categories'] = [dict(id=n, name=name) for n, name in enumerate(CLASSES)]
    for folder in ('images', 'labels'):
        (root / folder).mkdir()
    for n in range(IMAGES):
        noise = bytes(rng.randrange(256) for _ in range(SIDE * SIDE * 3))
        Image.frombytes('RGB', (SIDE, SIDE), noise).save(root / 'images' / f'{n}.png')
        labels = bytes(value % 2 for value in noise[::3])
        Image.frombytes('L', (SIDE, SIDE), labels).save(root / 'labels' / f'{n}.png')
        coco['images'].append(dict(id=n, file_name=f'{n}.png', width=SIDE, height=SIDE))
        box = dict(bbox=[12, 12, 36, 36], area=36 * 36, iscrowd=0)
        coco['annotations'].append(dict(id=n + 1, image_id=n, category_id=n % 2, **box))
    (root / 'coco.json').write_text(json.dumps(coco))
    (root / 'labels.txt').write_text(''.join(f'{n}.png {n % 2}\n' for n in range(IMAGES)))


def _model(package, backbone):
    if package in ('mmcls', 'mmpretrain'):
        head = dict(type='LinearClsHead', num_classes=2, in_channels=32, topk=(1,))
        neck = dict(type='GlobalAveragePooling')
        return dict(type='ImageClassifier', backbone=backbone, neck=neck, head=head)
    if package == 'mmseg':
        head = dict(type='FCNHead', in_channels=32, in_index=3, channels=4, num_classes=2)
        head.update(dropout_ratio=0, norm_cfg=NORM)
        everything = dict(type='UPerHead', in_channels=CHANNELS, in_index=[0, 1, 2, 3])
        if backbone['type'] == 'SwinTransformer':
            head.update(everything, pool_scales=(2,))
        whole = dict(mode='whole')
        return dict(type='EncoderDecoder', backbone=backbone, decode_head=head, test_cfg=whole)
    anchors = dict(type='AnchorGenerator', scales=[4], ratios=[1.0], strides=[4, 8, 16, 32])
    head = dict(type='RetinaHead', num_classes=2, in_channels=4, feat_channels=4, stacked_convs=1)
    head.update(anchor_generator=anchors, loss_cls=dict(type='FocalLoss', use_sigmoid=True))
    assigner = dict(type='MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.4)
    nms = dict(type='nms', iou_threshold=0.5)
    return dict(
        type='RetinaNet',
        backbone=backbone,
        neck=dict(type='FPN', in_channels=CHANNELS, out_channels=4, num_outs=4),
        bbox_head=head,
        train_cfg=dict(assigner=assigner, allowed_border=-1, pos_weight=-1, debug=False),
        test_cfg=dict(nms_pre=10, min_bbox_size=0, score_thr=0.0, nms=nms, max_per_img=2),
    )


def _mmcv1_datasets(package, root):
    normalize = dict(type='Normalize', **PIXELS)
    tensor = [normalize, dict(type='ImageToTensor', keys=['img'])]
    only_image = dict(type='Collect', keys=['img'])
    if package == 'mmcls':
        data = dict(type='CustomDataset', data_prefix=f'{root}/images', classes=CLASSES)
        data.update(ann_file=f'{root}/labels.txt')
        label = [
            dict(type='ToTensor', keys=['gt_label']),
            dict(type='Collect', keys=['img', 'gt_label']),
        ]
        return data, [LOAD, *tensor, *label], [LOAD, *tensor, only_image]
    if package == 'mmseg':
        data = dict(type='CustomDataset', img_dir=f'{root}/images', ann_dir=f'{root}/labels')
        data.update(img_suffix='.png', classes=CLASSES, palette=[[0, 0, 0], [9, 9, 9]])
        keys, never = ['img', 'gt_semantic_seg'], dict(type='RandomFlip', prob=0.0)
    else:
        data = dict(type='CocoDataset', img_prefix=f'{root}/images', ann_file=f'{root}/coco.json')
        data.update(classes=CLASSES)
        keys, never = ['img', 'gt_bboxes', 'gt_labels'], dict(type='RandomFlip', flip_ratio=0.0)
    resize = dict(type='Resize', keep_ratio=True)
    train = [LOAD, dict(type='LoadAnnotations'), {**resize, 'img_scale': (SIDE, SIDE)}, never]
    train += [normalize, dict(type='Pad', size_divisor=32), dict(type='DefaultFormatBundle')]
    steps = [resize, dict(type='RandomFlip'), *tensor, only_image]
    scaled = dict(type='MultiScaleFlipAug', img_scale=(SIDE, SIDE), transforms=steps)
    return data, [*train, dict(type='Collect', keys=keys)], [LOAD, scaled]


def _mmcv1(package, root, model, decay):
    data, train, val = _mmcv1_datasets(package, root)
    by_epoch = not decay and package != 'mmseg'
    length = dict(max_epochs=UPDATES * BATCH // IMAGES) if by_epoch else dict(max_iters=UPDATES)
    interval = 1 if by_epoch else IMAGES // BATCH
    warm_up = dict(warmup='linear', warmup_iters=WARM_UP, warmup_ratio=0.1)
    scoring = dict(metric_options=dict(topk=(1,))) if package == 'mmcls' else {}
    return dict(
        model=model,
        data=dict(
            samples_per_gpu=BATCH,
            workers_per_gpu=0,
            persistent_workers=False,
            train_dataloader=dict(shuffle=False),
            train={**data, 'pipeline': train},
            val={**data, 'pipeline': val},
            test={**data, 'pipeline': val},
        ),
        optimizer=dict(type='SGD', lr=LR, momentum=0.9, weight_decay=1e-4),
        optimizer_config=dict(grad_clip=dict(max_norm=1.0)),
        lr_config=dict(policy='step', step=[DECAY_AT], **warm_up)
        if decay
        else dict(policy='fixed'),
        runner=dict(type='EpochBasedRunner' if by_epoch else 'IterBasedRunner', **length),
        evaluation=dict(interval=interval, **scoring),
        checkpoint_config=dict(interval=interval),
        log_config=dict(interval=50, hooks=[dict(type='TextLoggerHook')]),
        workflow=[('train', 1)],
        dist_params=dict(backend='gloo'),
        log_level='WARNING',
        load_from=None,
        resume_from=None,
    )


def _mmengine_parts(package, root):
    """The dataset, preprocessor and evaluator."""
    names = dict(classes=CLASSES)
    if package == 'mmpretrain':
        data = dict(type='CustomDataset', ann_file=f'{root}/labels.txt', metainfo=names)
        data.update(data_prefix=f'{root}/images', pipeline=[LOAD, dict(type='PackInputs')])
        return data, dict(type='ClsDataPreprocessor', **PIXELS), dict(type='Accuracy')
    labelled = [LOAD, dict(type='LoadAnnotations')]
    if package == 'mmseg':
        folders = dict(img_path=f'{root}/images', seg_map_path=f'{root}/labels')
        data = dict(type='BaseSegDataset', data_prefix=folders, img_suffix='.png', metainfo=names)
        data.update(pipeline=[*labelled, dict(type='PackSegInputs')])
        preprocessor = dict(type='SegDataPreProcessor', size=(SIDE, SIDE), **PIXELS)
        return data, preprocessor, dict(type='IoUMetric')
    resize = dict(type='Resize', scale=(SIDE, SIDE), keep_ratio=True)
    data = dict(type='CocoDataset', ann_file=f'{root}/coco.json', metainfo=names)
    data.update(data_prefix=dict(img=f'{root}/images'))
    data.update(pipeline=[*labelled, resize, dict(type='PackDetInputs')])
    evaluator = dict(type='CocoMetric', ann_file=f'{root}/coco.json')
    return data, dict(type='DetDataPreprocessor', **PIXELS), evaluator


def _mmengine(package, root, model, decay):
    data, preprocessor, evaluator = _mmengine_parts(package, root)
    by_epoch = not decay and package != 'mmseg'
    length = dict(max_epochs=UPDATES * BATCH // IMAGES) if by_epoch else dict(max_iters=UPDATES)
    interval = 1 if by_epoch else IMAGES // BATCH
    loader = dict(batch_size=BATCH, num_workers=0, persistent_workers=False, dataset=data)
    schedule = [
        dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=WARM_UP),
        dict(type='MultiStepLR', milestones=[DECAY_AT], by_epoch=False),
    ]
    return dict(
        default_scope=package,
        model={**model, 'data_preprocessor': preprocessor},
        train_dataloader={
            **loader,
            'sampler': dict(type='DefaultSampler' if by_epoch else 'InfiniteSampler'),
        },
        val_dataloader={**loader, 'sampler': dict(type='DefaultSampler', shuffle=False)},
        val_evaluator=evaluator,
        val_cfg={},
        train_cfg=dict(by_epoch=by_epoch, val_interval=interval, **length),
        optim_wrapper=dict(
            type='OptimWrapper',
            optimizer=dict(type='SGD', lr=LR, momentum=0.9, weight_decay=1e-4),
            clip_grad=dict(max_norm=1.0),
        ),
        param_scheduler=schedule if decay else None,
        default_hooks=dict(
            checkpoint=dict(type='CheckpointHook', by_epoch=by_epoch, interval=interval)
        ),
        log_processor=dict(by_epoch=by_epoch),
        env_cfg=dict(dist_cfg=dict(backend='gloo')),
        randomness=dict(seed=0),
        log_level='WARNING',
    )


def tiny_config(package, generation, root, *, decay=False, backbone=RESNET):
    """At a constant lr, or by iteration with warm-up and a step."""
    if package == 'mmdet' and backbone['type'] == 'ResNet':
        backbone = {**backbone, 'norm_eval': False}
    make = _mmcv1 if generation == 'mmcv1' else _mmengine
    tree = make(package, root.as_posix(), _model(package, backbone), decay)
    return {**tree, 'auto_scale_lr': dict(enable=False, base_batch_size=BATCH)}
