"""What hooks do later in a run, as the training estimate of a real config tells it."""

import pytest

from mmfit.core.job import Target, Workload
from mmfit.core.tree import Edit, lookup
from mmfit.estimation.estimator import Estimator

HOOKS = """
from {library} import HOOKS, Hook


@HOOKS.register_module()
class Thaw(Hook):
    def before_train_epoch(self, runner):
        runner.model.backbone.frozen_stages = -1
        runner.model.requires_grad_(True)


@HOOKS.register_module()
class Greet(Hook):
    def before_train_epoch(self, runner):
        runner.logger.info(f'epoch {{runner.epoch}}')


@HOOKS.register_module()
class Grow(Hook):
    def before_train_epoch(self, runner):
        runner.model.backbone.deepen()
"""
RESNET = 'resnet/resnet18_8xb32_in1k.py'


def train(workers, config, *edits, **workload):
    return Estimator(workers, Target(), Workload(**workload)).train(config.edited(edits))


@pytest.mark.parametrize(
    ('package', 'framework', 'library'),
    [
        ('mmpretrain', 'mmengine', 'mmengine.hooks.ema_hook'),
        ('mmcls', 'mmcv1', 'mmcv.runner'),
    ],
)
@pytest.mark.slow
def test_each_unknown_hook_is_named_by_what_it_can_do(
    workers, load_stock, tmp_path, in_tmp_path, package, framework, library
):
    (tmp_path / 'late_hooks.py').write_text(HOOKS.format(library=library))
    config = load_stock(package, framework, RESNET)
    hooks = [dict(type=name) for name in ('Thaw', 'Greet', 'Grow', 'Missing')]
    frozen = train(
        workers,
        config,
        Edit(('model', 'backbone', 'frozen_stages'), 4),
        Edit(('custom_hooks',), hooks),
        imports=('late_hooks',),
    )
    thaw, grow, missing = frozen.unfollowed
    added = train(workers, config).required_mib - frozen.required_mib
    assert 'Thaw can freeze or unfreeze' in thaw.what and 0 < added <= thaw.most_mib < 2 * added
    assert 'Grow uses runner.model' in grow.what and grow.most_mib is None
    assert 'Missing is not registered' in missing.what and missing.most_mib is None


@pytest.mark.parametrize(('key', 'side'), [('train_pipeline', 320), ('pipeline', 224)])
def test_a_recipes_later_pipeline_is_traced_if_the_hook_reads_it(workers, load_stock, key, side):
    config = load_stock('mmpretrain', 'mmengine', RESNET)
    pipeline = lookup(config.tree, 'train_dataloader', 'dataset', 'pipeline')
    larger = [{**step, 'scale': 320} if 'scale' in step else step for step in pipeline]
    hook = dict(type='SwitchRecipeHook', schedule=[{'action_epoch': 9, key: larger}])
    estimate = train(workers, config, Edit(('custom_hooks',), [hook]))
    assert (estimate.input_shape, estimate.unfollowed) == ((32, 3, side, side), ())
