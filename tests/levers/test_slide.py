import pytest

from mmfit.core.errors import MMFitError
from tests.levers.offers import change
from tests.planner.arithmetic_jobs import Arithmetic, fit, job

FCN = ('mmseg', 'mmcv1', 'fcn/fcn_r18-d8_512x1024_80k_cityscapes.py')


def test_the_window_is_the_training_crop(force, load_stock):
    result = force(load_stock(*FCN), 'slide')
    wanted = dict(mode='slide', crop_size=(512, 1024), stride=(341, 682))
    assert result.fitted.tree['model']['test_cfg'] == wanted
    assert change(result, 'slide').changes_results and change(result, 'slide').saves_mib > 0


def test_a_detector_has_no_window():
    with pytest.raises(MMFitError, match="segmentor's validation"):
        fit(job(), Arithmetic(20000), forced=['slide'])
