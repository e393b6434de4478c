"""A small stock config of each kind in each generation, as jobs for the card."""

from .jobs import Job

_CONFIGS = {
    'mmengine': {
        'classifier': ('mmpretrain', 'resnet/resnet18_8xb32_in1k.py'),
        'segmentor': ('mmseg', 'pspnet/pspnet_r18-d8_4xb2-80k_cityscapes-512x1024.py'),
        'dense head': ('mmdet', 'retinanet/retinanet_r18_fpn_1x_coco.py'),
        'two stages': ('mmdet', 'mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'),
        'detr': ('mmdet', 'detr/detr_r18_8xb2-500e_coco.py'),
    },
    'mmcv1': {
        'classifier': ('mmcls', 'resnet/resnet18_8xb32_in1k.py'),
        'segmentor': ('mmseg', 'pspnet/pspnet_r18-d8_512x1024_80k_cityscapes.py'),
        'dense head': ('mmdet', 'retinanet/retinanet_r18_fpn_1x_coco.py'),
        'two stages': ('mmdet', 'mask_rcnn/mask_rcnn_r50_fpn_1x_coco.py'),
        'detr': ('mmdet', 'detr/detr_r50_8x2_150e_coco.py'),
    },
}
KINDS = tuple(_CONFIGS['mmengine'])
DETECTORS = KINDS[2:]


def stock_job(stock_config, generation, kind, dtype='float32', options=None, **settings):
    package, name = _CONFIGS[generation][kind]
    options = {**precision(generation, package, dtype), **(options or {})}
    if kind in DETECTORS:  # a strip resizes to few pixels, and so to few anchors
        settings = {'image_size': (640, 160), 'objects': 8, **settings}
    settings = {'iterations': 2, 'val_iterations': 1, 'timeout': 120, **settings}
    return Job(stock_config(package, generation, name), options, **settings)


def precision(generation, package, dtype):
    if dtype == 'float32':
        return {}
    if generation == 'mmengine':
        return {'optim_wrapper.type': 'AmpOptimWrapper', 'optim_wrapper.dtype': dtype}
    if package == 'mmseg':
        return {'fp16': {}, 'optimizer_config': {'type': 'Fp16OptimizerHook', 'loss_scale': 512.0}}
    return {'fp16': {'loss_scale': 512.0}}
