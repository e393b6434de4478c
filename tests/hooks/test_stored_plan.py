"""A plan as checkpoints keep it."""

import pickle

import pytest

from mmfit.core.errors import MMFitError
from mmfit.core.tree import apply_edits
from mmfit.hooks.stored_plan import StoredPlan

pytestmark = pytest.mark.worker  # imports torch

OLD = {
    'loader': {'batch_size': 8, 'prefetch_factor': 2},
    'loop': {'max_iters': 100},
    'hooks': [{'type': 'EMAHook', 'momentum': 0.2}, {'type': 'MMFitHook', 'memory': '8GiB'}],
}
NEW = {
    'loader': {'batch_size': 4},
    'loop': {'max_iters': 200, 'scale': (2, 1)},
    'hooks': [{'type': 'EMAHook', 'momentum': 0.1}, {'type': 'MMFitHook', 'memory': '8GiB'}],
}


def stored_plan():
    plan = StoredPlan.between(OLD, NEW, 1, 'fitted.py')
    return pickle.loads(pickle.dumps(StoredPlan.loads(plan.dumps())))


def test_a_stored_plan_keeps_what_the_user_changed_elsewhere():
    def moved(tree):
        return {**tree, 'hooks': [tree['hooks'][0], {'type': 'MMFitHook', 'memory': '80GiB'}]}

    assert apply_edits(moved(OLD), stored_plan().edits_for(moved(OLD))) == moved(NEW)


def test_the_fitted_config_needs_no_plan_even_when_made_longer():
    assert stored_plan().edits_for({**NEW, 'loop': {**NEW['loop'], 'max_iters': 900}}) == []


def test_a_plan_never_overwrites_a_later_change():
    with pytest.raises(MMFitError, match='(?s)loop.max_iters.*fitted.py'):
        stored_plan().edits_for({**OLD, 'loop': {'max_iters': 150}})


def test_plans_add_up():
    newest = {**NEW, 'loader': {'batch_size': 2, 'num_workers': 0}}
    both = stored_plan().then(StoredPlan.between(NEW, newest, 1, 'again.py'))
    assert apply_edits(OLD, both.edits_for(OLD)) == newest
