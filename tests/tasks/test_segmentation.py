"""The ground truth in a segmentor's worst batch."""

import pytest

from mmfit.core.job import DataFacts
from tests.support.pipelines import ADE, padded_shape, semantic_map, stock, worst

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')


def test_segmentation_maps_hold_many_classes_and_no_ignored_pixel(generation):
    tree = stock('mmseg', generation, ADE)
    for objects, classes in ((0, 30), (60, 60), (999, 150)):
        batch = worst(tree, 'mmseg', generation, facts=DataFacts(((600, 100),), objects, ''))
        labels = semantic_map(batch.data).unique()
        assert len(labels) == classes and labels.max() < 150
    assert padded_shape(batch.data) == (512, 512)
    assert not batch.varying
