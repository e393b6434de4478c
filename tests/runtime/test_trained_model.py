"""Making a new model act as a trained one."""

import pytest
import torch

from mmfit.runtime.trained_model import CONFIDENT_CANDIDATES, add_late_losses, confident_scores

pytestmark = pytest.mark.worker  # imports torch

SOLO = {'model': {'test_cfg': {'nms_pre': 500, 'score_thr': 0.1, 'filter_thr': 0.05}}}


@pytest.mark.parametrize('score', [0.0, 0.5, float('nan')])
def test_as_many_scores_pass_whatever_an_untrained_head_gives(score):
    scores = torch.full((5000, 80), score)
    with confident_scores(SOLO):
        masks = [scores > 0.1, scores >= 0.05, scores.gt(0.1), torch.ge(scores, 0.1)]
        few = scores[:3] > 0.1
    assert [(mask.shape, mask.sum()) for mask in masks] == [((5000, 80), CONFIDENT_CANDIDATES)] * 4
    assert few.all()
    assert (scores > 0.1).sum() == scores.numel() * (score == 0.5)


def test_other_comparisons_and_a_threshold_of_zero_stay_real():
    scores = torch.full((5000, 80), 0.25)
    with confident_scores({'model': {'test_cfg': {'score_thr': 0.0, 'filter_thr': 0.05}}}):
        assert (scores > 0.0).all() and (scores.long() + 1 > 0.05).all()
        assert not (scores > 0.5).any() and not (scores > scores).any()


@pytest.mark.parametrize(('hook', 'on'), [('mmdet.YOLOXModeSwitchHook', True), ('EMAHook', False)])
def test_the_l1_loss_is_on_where_a_hook_will_turn_it_on(hook, on):
    model = torch.nn.Sequential(torch.nn.Identity())
    model[0].use_l1 = False
    add_late_losses(model, {'custom_hooks': [{'type': hook}]})
    assert model[0].use_l1 is on and not hasattr(model, 'use_l1')
