"""Plans that are refused for what their traces show."""

from dataclasses import replace

import pytest

from mmfit.core.errors import MMFitError
from tests.planner.arithmetic_jobs import LIVE_NORM, Arithmetic, fit, job, levers, why_not


def test_checkpointing_that_recomputes_nothing_is_refused():
    estimator = Arithmetic(20000, spoil=lambda _, facts: replace(facts, checkpointed_calls=0))
    with pytest.raises(MMFitError, match='nothing is recomputed'):
        fit(job(), estimator, forced=['checkpoint'])


def test_a_block_that_is_checkpointed_and_called_twice_is_for_one_gpu_only():
    def spoil(config, facts):
        twice = frozenset({'backbone'} if facts.checkpointed_calls else ())
        return replace(facts, reduced_twice=twice)

    alone = fit(job(), Arithmetic(8000, facts=LIVE_NORM, spoil=spoil))
    assert levers(alone) == ['checkpoint'] and 'one GPU only' in alone.warnings[-1]
    together = fit(job(), Arithmetic(8000, facts=LIVE_NORM, spoil=spoil, gpus=2))
    assert 'checkpoint' not in levers(together) and 'twice' in why_not(together, 'checkpoint')


def test_ddp_never_gets_checkpointing_together_with_find_unused_parameters():
    result = fit(job(find_unused_parameters=True), Arithmetic(8000, facts=LIVE_NORM, gpus=2))
    assert 'find_unused_parameters' in why_not(result, 'checkpoint')

    late = Arithmetic(1900, gpus=2, freezes_late=True)
    assert fit(job(1), replace(late, limit=1700), forbidden=['train-size']).fits is False
    frozen = fit(job(1), late, forced=['freeze'])
    assert levers(frozen) == ['amp', 'freeze'] and frozen.fitted.tree['find_unused_parameters']


class OnTorch17(Arithmetic):
    @property
    def target(self):
        return replace(super().target, torch=(1, 7))


def test_amp_and_checkpointing_never_meet_before_torch_1_8():
    both = {'amp', 'checkpoint'}
    assert both <= set(levers(fit(job(), Arithmetic(6000, facts=LIVE_NORM))))
    result = fit(job(), OnTorch17(6000, facts=LIVE_NORM))
    assert result.fits and not both <= set(levers(result))
    with pytest.raises(MMFitError, match='outside autocast'):
        fit(job(), OnTorch17(6000), forced=both)

    recomputing = job()
    recomputing.tree['model']['backbone']['with_cp'] = True
    assert 'outside autocast' in why_not(fit(recomputing, OnTorch17(1800), keep_recipe=True), 'amp')


def test_sync_bn_on_one_gpu_is_held_to_what_ddp_allows():
    config = job(generation='mmcv1', find_unused_parameters=True)
    assert 'checkpoint' in levers(fit(config, Arithmetic(8000, facts=LIVE_NORM)))
    config.tree['model']['backbone']['norm_cfg'] = dict(type='SyncBN')
    result = fit(config, Arithmetic(8000, facts=LIVE_NORM))
    assert 'find_unused_parameters' in why_not(result, 'checkpoint')
