import pytest

from mmfit.config import dialect_for
from mmfit.core.tree import Edit
from mmfit.levers.base import Unavailable
from tests.levers.offers import offered
from tests.planner.arithmetic_jobs import job

GROUPING = Edit(('train_dataloader', 'batch_sampler'), dict(type='AspectRatioBatchSampler'))


def test_at_batch_two_no_mixed_batch_is_left():
    config = job(2).edited([GROUPING])
    (child,) = offered('drop-last', config)
    assert dialect_for(config).mixes_leftovers(2) and not dialect_for(child).mixes_leftovers(2)


@pytest.mark.parametrize(
    ('config', 'reason'), [(job(2), 'No batch mixes'), (job(4).edited([GROUPING]), 'but one')]
)
def test_it_is_refused_where_it_cannot_help(config, reason):
    with pytest.raises(Unavailable, match=reason):
        offered('drop-last', config)
