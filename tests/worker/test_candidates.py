"""What more passing scores would add, on post-processing small enough to work out by hand."""

import pytest
import torch

from mmfit.core.job import Target, Workload
from mmfit.estimation.estimator import Estimator
from tests.worker.hollow_meter import device

pytestmark = pytest.mark.worker

PRIORS, CLASSES, PIXELS = 1000, 400, 10_000
MASK = 4 * PIXELS


def shortfall(threshold, make_masks):
    with device() as meter:
        meter.mode.score_thresholds = frozenset({threshold})
        scores = torch.rand(PRIORS, CLASSES, device='cuda')
        masks = torch.rand(PRIORS, PIXELS, device='cuda')
        make_masks(masks, (scores > threshold).nonzero()[:, 0])
        return meter.mode.candidates.shortfall()


@pytest.mark.parametrize(('threshold', 'most'), [(0.01, 10_000), (1e-5, PRIORS * CLASSES)])
def test_a_mask_for_each_score_grows_with_the_scores_that_could_pass(threshold, most):
    what, extra = shortfall(threshold, lambda masks, priors: masks[priors].sigmoid())
    assert extra == pytest.approx((most - 2000) * 2 * MASK, rel=0.001)
    assert f'2,000 scores pass the threshold of {threshold:g}' in what and f'{most:,}' in what


def test_rows_are_followed_through_a_second_selection_and_a_concatenation():
    def twice(masks, priors):
        kept = priors[priors < PRIORS // 2]
        return masks[torch.cat([kept, kept, kept])]

    assert shortfall(0.01, twice)[1] == pytest.approx(4 * 3000 * MASK, rel=0.001)


def test_masks_made_after_a_cut_to_the_best_few_do_not_grow():
    def cut_first(masks, priors):
        return masks[priors[:100]], masks.new_zeros(2000, PIXELS)  # the count is a coincidence

    assert shortfall(0.01, cut_first)[1] == 8000 * 2 * 8  # only the indices


def test_at_the_usual_threshold_no_more_can_pass():
    assert shortfall(0.05, lambda masks, priors: masks[priors]) is None


@pytest.mark.parametrize(
    ('config', 'key', 'named'),
    [
        ('solov2/solov2-light_r18_fpn_ms-3x_coco.py', 'score_thr=0.1', False),
        ('solov2/solov2-light_r18_fpn_ms-3x_coco.py', 'score_thr=0.001', True),
        ('retinanet/retinanet_r18_fpn_1x_coco.py', 'score_thr=0.001', False),
    ],
)
def test_only_a_low_threshold_before_masks_is_named(workers, load_stock, config, key, named):
    loaded = load_stock('mmdet', 'mmengine', config, f'model.test_cfg.{key}')
    val = Estimator(workers, Target(), Workload(objects=2)).val(loaded)
    assert [each.could_fill(8 * 1024) for each in val.unfollowed] == [True] * named
