"""Small mmpose configs with no BatchNorm, on the noise of `tiny_jobs`."""

import json
import random

from tests.config.tiny_jobs import BATCH, PIXELS, RESNET, SIDE, write_dataset

KEYPOINTS = 3
SIZE = (SIDE, SIDE)
METAINFO = dict(
    dataset_name='dots',
    keypoint_info={n: dict(name=f'dot{n}', id=n, type='upper') for n in range(KEYPOINTS)},
    skeleton_info={},
    joint_weights=[1.0] * KEYPOINTS,
    sigmas=[0.05] * KEYPOINTS,
)
HEATMAPS = dict(type='MSRAHeatmap', input_size=SIZE, heatmap_size=(16, 16), sigma=2)
SIMCC = dict(type='SimCCLabel', input_size=SIZE, sigma=4.0, simcc_split_ratio=1.0)
LOAD, PACK = dict(type='LoadImage'), dict(type='PackPoseInputs')
WARP = [dict(type='GetBBoxCenterScale'), dict(type='TopdownAffine', input_size=SIZE)]
HEADS = {
    'heatmaps': dict(
        type='HeatmapHead',
        deconv_out_channels=None,
        loss=dict(type='KeypointMSELoss', use_target_weight=True),
        decoder=HEATMAPS,
    ),
    'simcc': dict(
        type='SimCCHead',
        input_size=SIZE,
        in_featuremap_size=(16, 16),
        simcc_split_ratio=1.0,
        deconv_out_channels=None,
        loss=dict(type='KLDiscretLoss', use_target_weight=True),
        decoder=SIMCC,
    ),
}


def write_keypoints(root):
    write_dataset(root)
    coco, rng = json.loads((root / 'coco.json').read_text()), random.Random(0)
    for annotation in coco['annotations']:
        dots = [(rng.randrange(16, 44), rng.randrange(16, 44), 2) for _ in range(KEYPOINTS)]
        annotation['keypoints'] = [value for dot in dots for value in dot]
    (root / 'keypoints.json').write_text(json.dumps(coco))


def tiny_pose(kind, root='absent', optimizer='Adam'):
    """Its eps is large, since Adam turns rounding errors in a tiny gradient into whole steps."""
    head = {**HEADS[kind], 'in_channels': 4, 'out_channels': KEYPOINTS}
    backbone = {**RESNET, 'num_stages': 1, 'strides': (1,), 'dilations': (1,), 'out_indices': (0,)}
    data = dict(type='CocoDataset', metainfo=METAINFO, data_root=str(root))
    data.update(ann_file='keypoints.json', data_prefix=dict(img='images'))
    loader = dict(batch_size=BATCH, num_workers=0, sampler=dict(type='DefaultSampler'))
    targets = dict(type='GenerateTarget', encoder=head['decoder'])
    eps = dict(eps=1e-3) if 'Adam' in optimizer else {}
    return dict(
        default_scope='mmpose',
        model=dict(
            type='TopdownPoseEstimator', backbone=backbone, head=head, test_cfg=dict(flip_test=True)
        ),
        preprocess_cfg=dict(type='PoseDataPreprocessor', **PIXELS),
        train_dataloader={**loader, 'dataset': {**data, 'pipeline': [LOAD, *WARP, targets, PACK]}},
        val_dataloader={**loader, 'dataset': {**data, 'pipeline': [LOAD, *WARP, PACK]}},
        val_evaluator=dict(type='EPE'),
        val_cfg={},
        train_cfg=dict(by_epoch=True, max_epochs=3, val_interval=3),
        optim_wrapper=dict(
            optimizer=dict(type=optimizer, lr=0.01, weight_decay=0.01, **eps),
            clip_grad=dict(max_norm=0.1),
        ),
        auto_scale_lr=dict(base_batch_size=BATCH),
        randomness=dict(seed=0),
        log_level='WARNING',
    )
