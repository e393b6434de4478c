"""Making a new model act as a trained one."""

import pytest
from torch import nn

from mmfit.runtime.trained_model import drop_score_thresholds

pytestmark = pytest.mark.worker  # imports torch


def test_a_trial_keeps_the_threshold_that_alone_bounds_solos_masks():
    boxes, solo = nn.Module(), nn.Module()
    boxes.test_cfg = {'rcnn': {'score_thr': 0.05}}
    solo.test_cfg = {'nms_pre': 500, 'score_thr': 0.1, 'filter_thr': 0.05}
    drop_score_thresholds(nn.ModuleList([boxes, solo]))
    assert (boxes.test_cfg['rcnn']['score_thr'], solo.test_cfg['score_thr']) == (0, 0.1)
