"""What a pipeline is fed in place of its dataset."""

import numpy as np
import pytest

from mmfit.core.job import DataFacts
from tests.support.pipelines import (
    dataset_of,
    detector,
    padded_shape,
    refusal,
    register,
    stock,
    worst,
)

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')


def test_a_custom_loader_gets_a_real_file(generation):
    class LoadWithPillow:
        def __call__(self, results):
            from PIL import Image

            image = np.array(Image.open(results.get('img_path') or results['img_info']['filename']))
            return {**results, 'img': image, 'img_shape': image.shape, 'ori_shape': image.shape[:2]}

    tree = detector(generation)
    dataset_of(tree)['type'] = 'NotRegisteredDataset'
    dataset_of(tree)['pipeline'][0] = register(generation, LoadWithPillow)
    facts = DataFacts(((90, 70),), 2, '')
    assert padded_shape(worst(tree, 'mmdet', generation, facts=facts).data) == (70, 90)


@pytest.mark.in_stack('mmengine')
def test_video_pipelines_are_refused(generation):
    name = 'masktrack_rcnn/masktrack-rcnn_mask-rcnn_r50_fpn_8xb1-12e_youtubevis2019.py'
    assert 'video' in refusal(stock('mmdet', generation, name), 'mmdet', generation)
