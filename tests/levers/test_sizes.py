"""Shrinking pixel sizes."""

import pytest

from mmfit.levers.sizes import Shrink, batch_shapes, shrinks


@pytest.mark.parametrize(
    ('before', 'after'),
    [
        ((1333, 800), (672, 416)),
        ([(1344, 800)], [(672, 416)]),
        ((769, 769), (385, 385)),
        ((256, -1), (128, -1)),
        ((0.08, 1.0), (0.08, 1.0)),
        (None, None),
    ],
)
def test_sizes_are_halved_to_multiples_of_the_stride(before, after):
    assert Shrink(0.5, 32).sizes(before) == after


def test_a_mosaics_border_and_a_batch_shape_policy_follow():
    shrink = Shrink(0.5, 32)
    affine = dict(type='YOLOv5RandomAffine', border=(-320, -320))
    assert shrink.steps(affine)['border'] == (-160, -160)
    tree = dict(val=dict(batch_shapes_cfg=dict(type='BatchShapePolicy')), test=dict(pipeline=[]))
    paths = [('val', 'pipeline'), ('test', 'pipeline')]
    assert batch_shapes(tree, paths, shrink) == {('val', 'batch_shapes_cfg', 'img_size'): 320}


def test_a_yolo_with_a_sixth_level_keeps_its_stride():
    head = dict(head_module=dict(featmap_strides=[8, 16, 32, 64]))
    tree = dict(model=dict(bbox_head=head), pipeline=[dict(type='Resize', scale=(960, 960))])
    assert {each.edge(960) % 64 for each in shrinks(tree, [('pipeline',)])} == {0}
