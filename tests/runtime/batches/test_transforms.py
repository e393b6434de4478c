"""Pipeline steps that cannot be built."""

import pytest

from tests.support.pipelines import SQUARE, detector, padded_shape, refusal, worst

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')


def test_an_absent_step_is_reported_or_refused(generation):
    tree = detector(generation, dict(type='AddFog', density=0.5))
    assert 'AddFog was not run' in worst(tree, 'mmdet', generation, facts=SQUARE).warnings[0]
    tree = detector(generation, dict(type='MyAugment', img_scale=(900, 900)))
    assert 'MyAugment could not be built' in refusal(tree, 'mmdet', generation)
    tree = detector(generation, dict(type='RandomFlip', chance=1))
    assert 'Correct its arguments' in refusal(tree, 'mmdet', generation)


def test_albumentations_set_the_size_without_their_package(generation):
    crop = dict(type='RandomResizedCrop', height=160, width=128, p=0.1)
    tree = detector(generation, dict(type='Albu', transforms=[dict(type='Blur'), crop]))
    assert padded_shape(worst(tree, 'mmdet', generation, facts=SQUARE).data) == (160, 128)
