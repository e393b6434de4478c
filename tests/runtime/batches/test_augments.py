"""Randomness inside the model."""

import numpy as np
import pytest
import torch

from mmfit.runtime.batches import largest_augments
from tests.support.pipelines import YOLOX, enter, stock, worst

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')


def test_resizing_inside_the_model_is_pinned_to_its_largest(generation):
    from mmfit.config.native import to_native

    tree = stock('mmdet', generation, YOLOX)
    data = worst(tree, 'mmdet', generation, size=1).data
    model = to_native(tree, generation).model
    enter('mmdet', generation)
    if generation == 'mmengine':
        from mmdet.registry import MODELS
        from mmengine.logging import MessageHub

        module = MODELS.build(model.data_preprocessor)
        MessageHub.get_current_instance().update_info('iter', 0)  # as a runner does

        def size():
            return module(data, True)['inputs'].shape[-2:]

        with largest_augments(module):
            assert size() == size() == (800, 800)
        assert module.batch_augments[0]._input_size is None
    else:
        from mmdet.models import build_detector

        module = build_detector(model)
        with largest_augments(module):
            assert module._preprocess(data['img'].data[0], [])[0].shape[-2:] == (800, 800)
        assert module._preprocess(data['img'].data[0], [])[0].shape[-2:] == (640, 640)


def test_mixup_is_chosen_over_cheaper_mixes(generation):
    module = torch.nn.Module()
    images = torch.arange(8.0).reshape(8, 1, 1, 1).repeat(1, 3, 8, 8)
    if generation == 'mmengine':
        from mmpretrain.models import RandomBatchAugment

        mixes = [dict(type='CutMix', alpha=1.0), dict(type='Mixup', alpha=9.0)]
        module.batch_augments = mixer = RandomBatchAugment(mixes, [0.5, 0.01])
        labels = torch.eye(8)
    else:
        from mmcls.models.utils import Augments

        mixes = [('BatchCutMix', 1.0, 0.5), ('BatchMixup', 9.0, 0.01)]
        mixes = [dict(type=t, alpha=alpha, prob=p, num_classes=8) for t, alpha, p in mixes]
        module.augments = mixer = Augments(mixes)
        labels = torch.arange(8)
    torch.manual_seed(0), np.random.seed(0)
    with largest_augments(module):
        for _ in range(5):
            assert (mixer(images.clone(), labels)[0] % 1 > 0).any()  # blended, not pasted
