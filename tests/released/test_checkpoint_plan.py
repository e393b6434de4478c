"""A checkpoint from a run that mmfit 0.1.0 fitted live resumes with its plan."""

from pathlib import Path

import pytest
import torch

from mmfit.core.tree import REMOVE, Edit, Reference
from mmfit.hooks.stored_plan import StoredPlan
from tests.hooks.support import assert_identical, weights
from tests.hooks.support import hook_environment as hook_environment
from tests.hooks.tiny_classifier import batch_and_steps, train, write_config
from tests.hooks.tiny_classifier import quick_start as quick_start

pytestmark = pytest.mark.in_stack('mmengine', 'real-mmengine')

# As that release writes it into a checkpoint's `meta`. Never write it again with newer code.
FORMAT_1 = (
    '{"format": 1, "gpus": 1, "config": "work_dir/mmfit/iterations_fit.py", "steps": ['
    '[["train_dataloader", "batch_size"], [8], [4]], [["train_cfg", "max_iters"], [4], [8]], '
    '[["train_cfg", "val_interval"], [4], [8]], '
    '[["optim_wrapper", "accumulative_counts"], [], [2]], '
    '[["param_scheduler", 0, "end"], [3], [6]], [["custom_hooks", 0, "interval"], [], [2]], '
    '[["default_hooks", "checkpoint", "interval"], [2], [4]]]}'
)
FORMAT_1_WITH_TAGS = (
    '{"format": 1, "gpus": 2, "config": "work_dir/mmfit/job_fit.py", "steps": ['
    '[["optim_wrapper", "type"], [{"$reference": ["mmengine.optim", "OptimWrapper"]}], '
    '[{"$reference": ["mmengine.optim", "AmpOptimWrapper"]}]], '
    '[["crop_size"], [{"$tuple": [512, 512]}], [{"$tuple": [384, 384]}]], '
    '[["val_dataloader", "num_workers"], [2], [0]], '
    '[["val_dataloader", "prefetch_factor"], [4], []]]}'
)
SAME_BY_HAND = {
    'train_dataloader.batch_size': 4,
    'train_cfg.max_iters': 8,
    'train_cfg.val_interval': 8,
    'optim_wrapper.accumulative_counts': 2,
    'param_scheduler.0.end': 6,
    'custom_hooks.0.interval': 2,
    'default_hooks.checkpoint.interval': 4,
}


def test_a_plan_of_format_1_resumes_and_is_handed_on():
    # No flips, because no checkpoint holds the state of the RNG.
    unbroken = train(write_config('iterations', flip=0.0), **SAME_BY_HAND)
    checkpoint = torch.load(Path(unbroken.work_dir, 'iter_4.pth'))
    checkpoint['meta']['mmfit_plan'] = FORMAT_1
    torch.save(checkpoint, 'released.pth')

    config = write_config('iterations', flip=0.0, on_misfit='fit', memory='80GiB')
    resumed = train(config, resume=True, load_from='released.pth')

    resumed.log.assert_no_fault()
    assert (*batch_and_steps(resumed), resumed.iter) == (4, 2, 8)
    assert_identical(weights(resumed.model), weights(unbroken.model))
    assert torch.load(Path(resumed.work_dir, 'iter_8.pth'))['meta']['mmfit_plan'] == FORMAT_1


def test_a_plan_of_format_1_keeps_its_tuples_references_and_removals():
    original = {
        'optim_wrapper': {'type': Reference('mmengine.optim', 'OptimWrapper')},
        'crop_size': (512, 512),
        'val_dataloader': {'num_workers': 2, 'prefetch_factor': 4},
    }
    plan = StoredPlan.loads(FORMAT_1_WITH_TAGS)
    assert (plan.gpus, plan.config) == (2, 'work_dir/mmfit/job_fit.py')
    assert plan.edits_for(original) == [
        Edit(('optim_wrapper', 'type'), Reference('mmengine.optim', 'AmpOptimWrapper')),
        Edit(('crop_size',), (384, 384)),
        Edit(('val_dataloader', 'num_workers'), 0),
        Edit(('val_dataloader', 'prefetch_factor'), REMOVE),
    ]
