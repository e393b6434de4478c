"""What val-cap writes. Nothing here traces a model."""

import pytest

from mmfit.config import dialect_for
from mmfit.core.tree import Edit, lookup
from mmfit.levers import val_cap
from mmfit.levers.base import Unavailable
from tests.levers.offers import FASTER_RCNN, MASK2FORMER, PSPNET, offered, values
from tests.planner.arithmetic_jobs import job


def test_val_cap_edits_the_wrapper_that_sets_the_scale_in_val_and_test(load_stock, fitted):
    config = load_stock('mmdet', 'mmcv1', 'mask_rcnn/mask_rcnn_r50_fpn_1x_coco.py')
    option, half = fitted(val_cap, config, 60000, (4000, 3000))[-1]
    assert values(half, 'val', 'MultiScaleFlipAug', 'img_scale') == [(672, 416)] * 2
    assert option.change.keys == ('data.val.pipeline', 'data.test.pipeline')
    assert option.change.why == (
        'validate and test at 51% of the width and height (1333x800 -> 672x416).'
    )
    assert 'no key of this generation' in option.warnings[0]


@pytest.mark.parametrize(
    ('name', 'val_mib', 'image_size'),
    [
        (FASTER_RCNN, 60000, (4000, 3000)),  # boxes are never enlarged
        (MASK2FORMER, 60000, (640, 480)),  # small files
        (MASK2FORMER, 9000, (4000, 3000)),  # it fits
    ],
)
def test_val_cap_needs_no_mmfit_at_run_time_unless_enlarging_overflows(
    load_stock, fitted, name, val_mib, image_size
):
    for _, config in fitted(val_cap, load_stock(*name), val_mib, image_size):
        assert 'mmfit' not in repr(config.tree)
        assert values(config, 'val', 'Resize', 'scale')[0] < (1333, 800)


def test_val_cap_caps_the_results_before_it_touches_the_input(load_stock, fitted):
    options = fitted(val_cap, load_stock(*MASK2FORMER), 60000, (4000, 3000))
    caps = [dialect_for(config).result_cap() for _, config in options]
    assert caps == sorted(caps, reverse=True) and caps[0] < 4000
    option, first = options[0]
    assert option.change.keys == ('custom_imports.imports', 'custom_hooks')
    assert 'must be installed' in option.notes[0]
    _, tighter = fitted(val_cap, first, 60000, (4000, 3000))[0]
    assert [hook['max_edge'] for hook in tighter.tree['custom_hooks']] == [caps[1]]


@pytest.mark.parametrize('resize', [[], [{'type': 'Resize', 'scale': (2048, 1024)}]])
def test_val_cap_leaves_labels_at_the_size_of_the_file(load_stock, fitted, resize):
    path = ('val_dataloader', 'dataset', 'pipeline')
    load_all = [{'type': 'LoadImageFromFile'}, {'type': 'LoadAnnotations'}]
    config = load_stock(*PSPNET).edited(
        [Edit(path, [*load_all, *resize, {'type': 'PackSegInputs'}])]
    )
    _, half = fitted(val_cap, config)[-1]
    steps = lookup(half.tree, *path)
    assert [step['type'] for step in steps[:3]] == [
        'LoadImageFromFile',
        'Resize',
        'LoadAnnotations',
    ]
    assert steps[1].get('scale') == (1024, 512) or steps[1]['scale_factor'] == 0.5


@pytest.mark.parametrize(
    'config, refusal, why',
    [
        (job(model=dict(backbone=dict(type='BEiT'))), Unavailable, 'one input size'),
    ],
)
def test_nothing_is_offered(config, refusal, why):
    with pytest.raises(refusal, match=why) as raised:
        offered('val-cap', config)
    assert raised.type is refusal
