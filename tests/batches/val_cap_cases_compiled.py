"""ValCapHook with the models that need compiled mmcv."""

import torch
from val_cap_cases import assert_same_instances, detection, small_resnet


def small_fpn(model):
    model['neck']['in_channels'] = small_resnet(model)


def enliven(model):
    """Untrained features otherwise fade to nothing, and every mask is empty or full."""
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.running_mean = module.running_var = None


def case_mask_rcnn(generation):
    def change(model):
        small_fpn(model)
        model['test_cfg']['rpn']['max_per_img'] = 20
        model['test_cfg']['rcnn'].update(score_thr=0, max_per_img=5, mask_thr_binary=0.3)

    full, capped, _, _ = detection('mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', change)
    assert_same_instances(full, capped, box_error=0.01)


def case_mask2former(generation):
    def change(model):
        model['panoptic_head'].update(in_channels=small_resnet(model), num_queries=6)
        model['test_cfg']['max_per_image'] = 10

    full, capped, _, _ = detection('mask2former/mask2former_r50_8xb2-lsj-50e_coco.py', change)
    assert_same_instances(full, capped, box_error=3)


def case_solov2(generation):
    def change(model):
        small_fpn(model)
        model['test_cfg'].update(score_thr=0, filter_thr=0, max_per_img=5, nms_pre=20)

    full, capped, _, _ = detection('solov2/solov2_r50_fpn_1x_coco.py', change, enliven)
    assert_same_instances(full, capped, box_error=0.01)


def case_condinst(generation):
    def change(model):
        small_fpn(model)
        model['test_cfg'].update(score_thr=0, max_per_img=5)

    name = 'condinst/condinst_r50_fpn_ms-poly-90k_coco_instance.py'
    full, capped, _, _ = detection(name, change, enliven)
    assert_same_instances(full, capped, box_error=0.01)


def case_rtmdet_ins(generation):
    def change(model):
        model['test_cfg'].update(score_thr=0, max_per_img=5, min_bbox_size=-1)

    full, capped, _, _ = detection('rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py', change, enliven)
    assert_same_instances(full, capped, box_error=0.01)
