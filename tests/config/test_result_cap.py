"""ValCapHook counts wherever a config lists it."""

import pytest

from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig

CAP = {'type': 'ValCapHook', 'max_edge': 1024}
TIMER = {'type': 'IterTimerHook'}


@pytest.mark.parametrize(
    'tree', [{'custom_hooks': [CAP, TIMER]}, {'default_hooks': {'cap': CAP, 'timer': TIMER}}]
)
def test_the_cap_reaches_the_trace_and_is_replaced_by_a_tighter_one(tree):
    config = LoadedConfig(tree, 'mmdet', 'mmengine')
    dialect = dialect_for(config)
    assert dialect.result_cap() == 1024
    assert dialect.step_tree('val')['custom_hooks'] == [CAP]
    tighter = {**CAP, 'max_edge': 512}
    edited = dialect_for(config.edited(dialect.replace_hook(tighter)))
    assert edited.step_tree('val')['custom_hooks'] == [tighter]
