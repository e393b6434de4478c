"""ValCapHook in real validation loops."""

from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.evaluator import BaseMetric
from mmengine.runner import Runner
from PIL import Image

import mmfit.hooks.val_cap  # noqa: F401
from mmfit.config.native import to_native
from mmfit.core.tree import walk
from tests.support.pipelines import enter, stock, write_coco

pytestmark = [
    pytest.mark.in_stack('mmengine', 'real-mmengine'),
    pytest.mark.usefixtures('in_tmp_path'),
]

WIDTH, HEIGHT, CAP = 480, 320, 192
RESIZE = dict(type='Resize', scale=(96, 64), keep_ratio=True)


class Keep(BaseMetric):
    """Keeps what the evaluator is given."""

    def __init__(self):
        super().__init__(prefix='kept')
        self.samples = []

    def process(self, data_batch, data_samples):
        self.samples += data_samples
        self.results.append(0)

    def compute_metrics(self, results):
        return {'count': len(results)}


class LargestPlane(torch.overrides.TorchFunctionMode):
    """Whether the model's own float tensors reach the size of the file or only the cap."""

    pixels = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        floats = isinstance(result, torch.Tensor) and result.is_floating_point()
        if floats and tuple(result.shape[-2:]) in ((HEIGHT, WIDTH), (CAP * HEIGHT // WIDTH, CAP)):
            self.pixels = max(self.pixels, result.shape[-2] * result.shape[-1])
        return result


def with_and_without_cap(package, model, dataset, metric, prepare=lambda model: None, loop='val'):
    """The evaluator's sample from each run. Checks that the model kept to the cap."""
    enter(package, 'mmengine')
    for _, node in walk(model):
        if 'init_cfg' in node:
            node['init_cfg'] = None
        node.pop('pretrained', None)
    loader = dict(dataset=dataset, sampler=dict(type='DefaultSampler', shuffle=False))
    kept, watch = Keep(), LargestPlane()
    loops = {f'{loop}_cfg': {}, f'{loop}_dataloader': loader, f'{loop}_evaluator': [metric]}
    runner = Runner(
        to_native({'model': model}, 'mmengine').model,
        'work',
        default_scope=package,
        log_level='ERROR',
        randomness=dict(seed=0),
        **loops,
    )
    getattr(runner, f'{loop}_loop').evaluator.metrics.append(kept)
    with torch.no_grad():
        prepare(runner.model)
    predict = runner.model.predict

    def watched(*args, **kwargs):
        with watch:
            return predict(*args, **kwargs)

    runner.model.predict = watched
    scores, planes = [], []
    for hooks in ([], [dict(type='ValCapHook', max_edge=CAP)]):
        runner.register_custom_hooks(hooks)
        watch.pixels = 0
        scores.append(getattr(runner, loop)())
        planes.append(watch.pixels)
    assert planes[1] < WIDTH * HEIGHT
    assert f'{loop}_step' not in vars(runner.model)
    full, capped = kept.samples
    assert capped['ori_shape'] == full['ori_shape'] == (HEIGHT, WIDTH)
    assert capped['scale_factor'] == full['scale_factor']
    return full, capped, scores, planes


def agreement(one, other):
    assert one.shape == other.shape and one.dtype == other.dtype
    return float((one == other).float().mean())


def detection(relative, change, prepare=lambda model: None, loop='val'):
    model = stock('mmdet', 'mmengine', relative)['model']
    change(model)
    annotations = write_coco([(WIDTH, HEIGHT)], 2)
    pipeline = [dict(type='LoadImageFromFile'), RESIZE, dict(type='PackDetInputs')]
    dataset = dict(
        type='CocoDataset',
        ann_file=annotations,
        data_prefix=dict(img=''),
        test_mode=True,
        pipeline=pipeline,
    )
    metric = dict(type='CocoMetric', ann_file=annotations, metric=['segm'])
    return with_and_without_cap('mmdet', model, dataset, metric, prepare, loop)


def assert_same_instances(full, capped, box_error):
    full, capped = full['pred_instances'], capped['pred_instances']
    assert len(full['masks']) and full['masks'].any() and not full['masks'].all()
    assert torch.equal(full['labels'], capped['labels'])
    assert torch.allclose(full['scores'], capped['scores'], atol=0.02)
    assert (full['bboxes'] - capped['bboxes']).abs().median() <= box_error
    assert agreement(full['masks'], capped['masks']) > 0.97
    assert (full['masks'] & capped['masks']).sum() > 0.85 * (full['masks'] | capped['masks']).sum()


def small_resnet(model):
    model['backbone'].update(depth=18, base_channels=8, stem_channels=8)
    return [8, 16, 32, 64]


@pytest.mark.in_stack('mmengine')
def test_segmentation_scores_as_before():
    for folder in ('images', 'labels'):
        Path(folder).mkdir()
    blocks = np.random.RandomState(0).randint(0, 256, (4, 6, 3), np.uint8)
    Image.fromarray(blocks.repeat(80, 0).repeat(80, 1)).save('images/a.png')
    Image.fromarray((blocks[..., 0] % 4).repeat(80, 0).repeat(80, 1)).save('labels/a.png')
    model = dict(
        type='EncoderDecoder',
        data_preprocessor=dict(type='SegDataPreProcessor', mean=[128] * 3, std=[1] * 3),
        backbone=dict(type='ResNet', depth=18, base_channels=8, stem_channels=8),
        decode_head=dict(type='FCNHead', in_channels=8, in_index=0, channels=8, num_classes=4),
        test_cfg=dict(mode='whole'),
    )
    load, labels = dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')
    dataset = dict(
        type='BaseSegDataset',
        img_suffix='.png',
        metainfo=dict(classes=tuple('abcd')),
        data_prefix=dict(img_path='images', seg_map_path='labels'),
        pipeline=[load, RESIZE, labels, dict(type='PackSegInputs')],
    )
    full, capped, scores, planes = with_and_without_cap(
        'mmseg', model, dataset, dict(type='IoUMetric')
    )
    assert planes[0] == WIDTH * HEIGHT
    assert len(full['pred_sem_seg']['data'].unique()) > 1
    assert agreement(full['pred_sem_seg']['data'], capped['pred_sem_seg']['data']) > 0.99
    assert abs(scores[0]['mIoU'] - scores[1]['mIoU']) < 0.2


@pytest.mark.in_stack('mmengine')
def test_maskformer_gives_the_same_masks_and_panoptic_map():
    def change(model):
        head = model['panoptic_head']
        head.update(in_channels=small_resnet(model), num_queries=6)
        head['pixel_decoder']['encoder']['num_layers'] = 1
        head['transformer_decoder']['num_layers'] = 1
        model['test_cfg'].update(instance_on=True, max_per_image=20, object_mask_thr=0, iou_thr=0)

    def prepare(model):
        head = model.panoptic_head
        head.cls_embed.bias[80:] = -9  # things only
        head.pixel_decoder.mask_feature.bias.zero_()

    full, capped, _, planes = detection(
        'maskformer/maskformer_r50_ms-16xb1-75e_coco.py', change, prepare, 'test'
    )
    assert planes[0] == WIDTH * HEIGHT
    assert_same_instances(full, capped, box_error=3)
    maps = [sample['pred_panoptic_seg']['sem_seg'] for sample in (full, capped)]
    assert agreement(*maps) > 0.9


def small_fpn(model):
    model['neck']['in_channels'] = small_resnet(model)


def enliven(model):
    """Untrained features otherwise fade to nothing, and every mask is empty or full."""
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.running_mean = module.running_var = None


@pytest.mark.in_stack('real-mmengine')
def test_mask_rcnn():
    def change(model):
        small_fpn(model)
        model['test_cfg']['rpn']['max_per_img'] = 20
        model['test_cfg']['rcnn'].update(score_thr=0, max_per_img=5, mask_thr_binary=0.3)

    full, capped, _, _ = detection('mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', change)
    assert_same_instances(full, capped, box_error=0.01)


@pytest.mark.in_stack('real-mmengine')
def test_mask2former():
    def change(model):
        model['panoptic_head'].update(in_channels=small_resnet(model), num_queries=6)
        model['test_cfg']['max_per_image'] = 10

    full, capped, _, _ = detection('mask2former/mask2former_r50_8xb2-lsj-50e_coco.py', change)
    assert_same_instances(full, capped, box_error=3)


@pytest.mark.in_stack('real-mmengine')
def test_solov2():
    def change(model):
        small_fpn(model)
        model['test_cfg'].update(score_thr=0, filter_thr=0, max_per_img=5, nms_pre=20)

    full, capped, _, _ = detection('solov2/solov2_r50_fpn_1x_coco.py', change, enliven)
    assert_same_instances(full, capped, box_error=0.01)


@pytest.mark.in_stack('real-mmengine')
def test_condinst():
    def change(model):
        small_fpn(model)
        model['test_cfg'].update(score_thr=0, max_per_img=5)

    name = 'condinst/condinst_r50_fpn_ms-poly-90k_coco_instance.py'
    full, capped, _, _ = detection(name, change, enliven)
    assert_same_instances(full, capped, box_error=0.01)


@pytest.mark.in_stack('real-mmengine')
def test_rtmdet_ins():
    def change(model):
        model['test_cfg'].update(score_thr=0, max_per_img=5, min_bbox_size=-1)

    full, capped, _, _ = detection('rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py', change, enliven)
    assert_same_instances(full, capped, box_error=0.01)
