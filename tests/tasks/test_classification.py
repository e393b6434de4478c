"""The ground truth in a classifier's worst batch."""

import pytest

from tests.support.pipelines import stock, worst

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')


def test_multi_label_classifiers_get_multi_label_targets(generation):
    package = 'mmcls' if generation == 'mmcv1' else 'mmpretrain'
    tree = stock(package, generation, 'csra/resnet101-csra_1xb16_voc07-448px.py')
    data = worst(tree, package, generation).data
    labels = data['gt_label'][0] if generation == 'mmcv1' else data['data_samples'][0].gt_label
    assert labels.shape == (20,)
