"""How deep a backbone is frozen, and when it must not be."""

import pytest

from mmfit.core.errors import MMFitError
from mmfit.levers.base import Unavailable
from tests.levers.offers import change, offered
from tests.planner.arithmetic_jobs import Arithmetic, fit, job, levers, why_not
from tests.planner.small_configs import PRETRAINED, SMALL_RESNET, SWIN, VIT, classifier


def test_late_freezing_tells_ddp_and_freezing_in_the_constructor_need_not(force, forked):
    late = change(force(forked, 'freeze', gpus=2), 'freeze')
    assert late.keys == ('model.backbone.frozen_stages', 'find_unused_parameters')
    early = force(classifier({**SMALL_RESNET, 'init_cfg': PRETRAINED}), 'freeze', gpus=2)
    assert change(early, 'freeze').keys == ('model.backbone.frozen_stages',)


@pytest.mark.parametrize(
    'backbone, values',
    [
        (SMALL_RESNET, [0, 1, 2, 3, 4]),
        ({**SMALL_RESNET, 'frozen_stages': 2}, [3, 4]),
        (dict(type='SwinTransformer', arch=SWIN), [0, 1, 2, 3]),  # 4 crashes
        (VIT, [1, 2, 3, 4]),  # its constructor ignores 0
    ],
)
def test_freeze_depths_are_the_backbones_own(workers, ask, backbone, values):
    found = ask(workers.adopt(classifier(backbone)), 'freeze_depths', path=('model', 'backbone'))
    assert [depth['value'] for depth in found['depths']] == values


def test_a_backbone_without_pretrained_weights_is_never_frozen():
    result = fit(job(1, pretrained=False), Arithmetic(1700))
    assert 'freeze' not in levers(result) and 'pretrained' in why_not(result, 'freeze')
    assert 'freeze' in levers(fit(job(1, pretrained=False, load_from='a.pth'), Arithmetic(1700)))
    with pytest.raises(MMFitError, match='pretrained'):
        fit(job(1, pretrained=False), Arithmetic(20000), forced=['freeze'])


@pytest.mark.parametrize(
    'config, refusal, why',
    [
        (job(pretrained=False), Unavailable, 'stay random'),
        (job(model=dict(type='Detector')), Unavailable, 'no backbone'),
    ],
)
def test_nothing_is_offered(config, refusal, why):
    with pytest.raises(refusal, match=why) as raised:
        offered('freeze', config)
    assert raised.type is refusal


def test_freezing_before_an_unguarded_checkpoint_would_lose_gradients(force, forked):
    with pytest.raises(MMFitError, match=r'backbone\.stages\.0.* would get no gradient'):
        force(forked, 'checkpoint', 'freeze')
