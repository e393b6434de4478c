"""mmfit's estimate against torch's own counters."""

from importlib.metadata import version

import pytest

from tests.support.card.cases import DETECTORS, KINDS, stock_job
from tests.support.card.estimates import estimate_without_cudnn

DTYPES = {'mmengine': ('float32', 'float16', 'bfloat16'), 'mmcv1': ('float32', 'float16')}
CASES = [(generation, k, d) for generation in DTYPES for k in KINDS for d in DTYPES[generation]]


@pytest.mark.parametrize(('generation', 'kind', 'dtype'), CASES)
def test_allocated_matches_the_card(trainer, workers, stock_config, generation, kind, dtype):
    job = stock_job(stock_config, generation, kind, dtype)
    outcome = trainer.run(job)
    torch = '.'.join(version('torch').split('.')[:2])
    estimate = estimate_without_cudnn(workers, job, torch)

    assert not outcome.failed
    tolerance = 0.05 if kind in DETECTORS else 0.02
    assert estimate.train.allocated_mib == pytest.approx(outcome.train_mib, rel=tolerance)
    assert estimate.val.allocated_mib == pytest.approx(outcome.val_mib, rel=tolerance)
