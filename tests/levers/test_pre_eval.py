import pytest

from mmfit.core.errors import MMFitError
from tests.levers.offers import change

FCN = ('mmseg', 'mmcv1', 'fcn/fcn_r18-d8_512x1024_80k_cityscapes.py')


def test_it_spares_the_masks_unless_the_metric_needs_them(force, load_stock):
    result = force(load_stock(*FCN, 'evaluation.pre_eval=False'), 'pre-eval')
    assert result.fitted.tree['evaluation']['pre_eval'] is True
    assert change(result, 'pre-eval').saves_mib >= 500 * 1024 * 2048 * 8 / 2**20
    with pytest.raises(MMFitError, match='needs the masks'):
        force(
            load_stock(*FCN, 'evaluation.pre_eval=False', 'evaluation.metric=cityscapes'),
            'pre-eval',
        )
