"""A live fit of models whose loss depends on the batch."""

from pathlib import Path

import pytest

from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, Target
from mmfit.estimation.estimator import Estimator
from tests.config.config_samples import write
from tests.config.tiny_jobs import write_dataset
from tests.config.tiny_yolos import tiny_yolo
from tests.hooks.support import WORKERS, assert_identical, raises, weights
from tests.hooks.support import hook_environment as hook_environment
from tests.hooks.tiny_classifier import (
    BATCH_ONLY,
    batch_and_steps,
    build,
    fitted_file,
    train,
    write_config,
)
from tests.hooks.tiny_classifier import quick_start as quick_start

pytestmark = pytest.mark.in_stack('mmengine')

SIMCLR = """
data_preprocessor = dict(type='SelfSupDataPreprocessor', mean=[128] * 3, std=[64] * 3)
model.update(
    type='SimCLR',
    neck=dict(type='LinearNeck', in_channels=16, out_channels=4, gap_dim=2),
    head=dict(type='ContrastiveHead', loss=dict(type='CrossEntropyLoss')))
pipeline[1:3] = [dict(type='MultiView', num_views=2, transforms=[[pipeline[1]]])]
train_cfg = dict(by_epoch=False, max_iters=1)
val_dataloader = val_cfg = val_evaluator = default_hooks['checkpoint'] = None
"""


def hook_for_half(path, batch, **options):
    half = {'train_dataloader.batch_size': batch // 2, 'optim_wrapper.accumulative_counts': 2}
    estimate = Estimator(WORKERS, Target(Card('', 10_000))).estimate(WORKERS.load(path, half))
    hook = dict(on_misfit='fit', memory=f'{estimate.required_mib}MiB', without=BATCH_ONLY)
    return {'default_hooks.mmfit': dict(type='MMFitHook', **hook, **options)}


def test_a_batch_that_changes_results_must_be_allowed():
    path = write_config('iterations', extra=SIMCLR)
    runner = build(path, **hook_for_half(path, 8))
    with raises(MMFitError, 'batch (changes results)'):
        runner.train()
    assert runner.iter == 0 and "allow=['batch']" in str(runner.log)
    assert fitted_file(runner).stem.endswith('_fit')  # the refused plan left no file
    assert batch_and_steps(train(path, **hook_for_half(path, 8, allow='batch'))) == (4, 2)


@pytest.mark.exhaustive
def test_loss_weights_reach_the_live_model_unless_hooks_are_attached_to_it():
    write_dataset(Path.cwd())
    tree = tiny_yolo('YOLOv5Head', Path.cwd(), 8)
    tree['train_dataloader']['dataset']['pipeline'][2]['scale'] = (256, 256)
    tree.update(custom_imports=dict(imports=['mmfit.hooks']))
    # The weights follow the run as it was launched, and not the recipe that it inherits.
    own = dict(train_dataloader=dict(batch_size=4), optim_wrapper=dict(accumulative_counts=2))
    base = write(Path('yolo_1xb8.py'), tree)
    path = write(Path('mine.py').absolute(), dict(_base_=base.name, **own))
    hook = hook_for_half(path, 4)
    live = train(path, **hook)
    live.log.assert_no_fault()
    assert (*batch_and_steps(live), live.model.bbox_head.loss_obj.loss_weight) == (2, 4, 1.4)
    assert_identical(weights(live.model), weights(train(fitted_file(live)).model))

    watched = build(path, **hook)
    watched.model.backbone.register_forward_hook(lambda *_: None)
    with raises(MMFitError, 'not enough. A config that fits was written'):
        watched.train()
    assert 'would lose the hooks' in str(watched.log)
