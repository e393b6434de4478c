"""Code that only an older torch runs."""

import pytest

from mmfit.arguments import make_target
from mmfit.core.errors import ModelError
from mmfit.estimation.estimator import Estimator
from tests.config import tiny_jobs

FORK = """
import torch
from mmseg.models import BACKBONES, ResNet

@BACKBONES.register_module()
class Overwriting(ResNet):
    def __init__(self, activation, **options):
        super().__init__(**options)
        self.activation = getattr(torch, activation)

    def forward(self, x):
        *early, last = super().forward(x)
        last = self.activation(last)
        last += 1
        return (*early, last)
"""


@pytest.mark.slow
def test_an_overwritten_relu_is_retried_under_the_last_torch_that_runs_it(
    workers, in_tmp_path, tmp_path
):
    (tmp_path / 'fork.py').write_text(FORK)

    def estimate(activation, **target):
        backbone = {**tiny_jobs.RESNET, 'type': 'Overwriting', 'activation': activation}
        tree = tiny_jobs.tiny_config('mmseg', 'mmcv1', tmp_path, backbone=backbone)
        config = workers.adopt({**tree, 'custom_imports': dict(imports=['fork'])})
        return Estimator(workers, make_target(local=False, **target)).estimate(config)

    retried = estimate('relu')
    assert retried.target.torch == (1, 9)
    assert any('fails after torch 1.9' in warning for warning in retried.warnings)
    with pytest.raises(ModelError, match=r'needs --torch 1\.9 or older'):
        estimate('relu', torch=(1, 13))
    with pytest.raises(ModelError, match='cannot run on H100'):
        estimate('relu', gpu='h100')
    with pytest.raises(ModelError, match='modified by an inplace operation'):
        estimate('sigmoid')  # no torch runs this
