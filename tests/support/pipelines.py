"""Configs and readers for the tests of worst batches, inside a stack of either generation."""

import importlib
import json
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmfit.config.native import to_native, to_tree
from mmfit.core.errors import ModelError
from mmfit.core.job import DataFacts
from mmfit.runtime.batches import worst_batches

PHOTOS = DataFacts(((640, 640), (640, 200), (200, 640)), 10, '', objects_basis='bound')
MASK_RCNN = ('mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', 'mask_rcnn/mask_rcnn_r50_fpn_1x_coco.py')
YOLOX = ('yolox/yolox_s_8xb8-300e_coco.py', 'yolox/yolox_s_8x8_300e_coco.py')
ADE = (
    'pspnet/pspnet_r50-d8_4xb4-80k_ade20k-512x512.py',
    'pspnet/pspnet_r50-d8_512x512_80k_ade20k.py',
)
SQUARE = DataFacts(((100, 100),), 10, '')
_scopes = count()


def enter(package, generation):
    importlib.import_module(f'{package}.datasets')
    if generation == 'mmengine':
        from mmengine.registry import DefaultScope

        DefaultScope.get_instance(f'test-{next(_scopes)}', scope_name=package)


def stock(package, generation, relative):
    """A stock config as a tree. `relative` is one path, or mmengine's and mmcv 1's."""
    relative = relative if isinstance(relative, str) else relative[generation == 'mmcv1']
    library = importlib.import_module('mmcv' if generation == 'mmcv1' else 'mmengine')
    root = Path(importlib.import_module(package).__file__).parent / '.mim' / 'configs'
    return to_tree(library.Config.fromfile(str(root / relative)))


def batches(tree, package, generation, phase='train', facts=PHOTOS, size=2, **kind):
    enter(package, generation)
    cfg = to_native(tree, generation)
    return worst_batches(cfg, package, generation, phase, facts, size, **kind)


def worst(*arguments, **options):
    (batch,) = batches(*arguments, **options)
    return batch


def refusal(*arguments, **options):
    with pytest.raises(ModelError) as raised:
        batches(*arguments, **options)
    return str(raised.value)


def choice_resize(generation, scales, **more):
    if generation == 'mmengine':
        return dict(type='RandomChoiceResize', scales=scales, keep_ratio=True)
    return dict(type='Resize', img_scale=scales, multiscale_mode='value', keep_ratio=True, **more)


def semantic_map(data):
    if 'gt_semantic_seg' in data:
        return data['gt_semantic_seg'].data[0][0]
    return data['data_samples'][0].gt_sem_seg.values()[0]


def detector(generation, *steps, masks=False, **dataset):
    """A config whose training pipeline is `steps` between the loading and the packing."""
    load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations', with_mask=masks)]
    model = dict(bbox_head=dict(num_classes=3))
    if generation == 'mmengine':
        pipeline = [*load, *steps, dict(type='PackDetInputs')]
        loader = dict(dataset=dict(type='CocoDataset', pipeline=pipeline, **dataset))
        return dict(model=model, train_dataloader=loader)
    keys = ['img', 'gt_bboxes', 'gt_labels'] + ['gt_masks'] * masks
    pack = [
        dict(type='DefaultFormatBundle'),
        dict(type='Collect', keys=keys, meta_keys=['img_shape']),
    ]
    train = dict(type='CocoDataset', pipeline=[*load, *steps, *pack], **dataset)
    return dict(model=model, data=dict(train=train))


def dataset_of(tree):
    return tree['data']['train'] if 'data' in tree else tree['train_dataloader']['dataset']


def register(generation, transform):
    if generation == 'mmengine':
        from mmdet.registry import TRANSFORMS as registry
    else:
        from mmdet.datasets import PIPELINES as registry
    registry.register_module(module=transform, force=True)
    return dict(type=transform.__name__)


def boxes_of(batch):
    if 'gt_bboxes' in batch.data:
        return batch.data['gt_bboxes'].data[0]
    boxes = [sample.gt_instances.bboxes for sample in batch.data['data_samples']]
    return [getattr(rows, 'tensor', rows) for rows in boxes]


def padded_shape(data):
    """Height and width of a collated batch, read from the data itself."""
    images = data['inputs'] if 'inputs' in data else data['img']
    if type(images).__name__ == 'DataContainer':
        images = images.data[0]
    return tuple(max(image.shape[axis] for image in images) for axis in (-2, -1))


def write_coco(sizes, objects):
    """A small dataset in the current folder; returns its annotation file."""
    images, annotations = [], []
    for index, (width, height) in enumerate(sizes):
        name = f'{width}x{height}.png'
        pixels = np.random.RandomState(index).randint(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(pixels).save(name)
        images.append(dict(id=index, file_name=name, width=width, height=height))
        for number in range(objects):
            x, y, w, h = width // 4 + number, height // 4, width // 2, height // 2
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=index,
                    category_id=1,
                    bbox=[x, y, w, h],
                    area=w * h,
                    iscrowd=0,
                    segmentation=[[x, y, x + w, y, x + w, y + h, x, y + h]],
                )
            )
    from mmdet.datasets import CocoDataset

    names = getattr(CocoDataset, 'CLASSES', None) or CocoDataset.METAINFO['classes']
    categories = [dict(id=index, name=name) for index, name in enumerate(names, 1)]
    coco = dict(images=images, annotations=annotations, categories=categories)
    Path('coco.json').write_text(json.dumps({**coco, 'info': {}}))
    return 'coco.json'
