"""Settings that look as if they do something and do nothing."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

from mmfit.config import dialect_for
from mmfit.config.chain import Link, read_chain, restates
from mmfit.config.header import read_header
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Tree, lookup, type_name, walk

# A key of the other generation, and the one to use instead.
_IGNORED_BY_MMENGINE = {
    'data.samples_per_gpu': 'train_dataloader.batch_size',
    'data.workers_per_gpu': 'train_dataloader.num_workers',
    'data.train': 'train_dataloader.dataset',
    'data.val': 'val_dataloader.dataset',
    'optimizer_config': 'optim_wrapper',
    'fp16': "optim_wrapper.type='AmpOptimWrapper'",
    'lr_config': 'param_scheduler',
    'momentum_config': 'param_scheduler',
    'runner': 'train_cfg',
    'evaluation': 'train_cfg.val_interval and val_evaluator',
    'checkpoint_config': 'default_hooks.checkpoint',
    'log_config': 'default_hooks.logger',
    'resume_from': 'load_from with resume=True',
    'cudnn_benchmark': 'env_cfg.cudnn_benchmark',
}
_IGNORED_BY_MMCV1 = {
    'train_dataloader': 'data.samples_per_gpu and data.train',
    'val_dataloader': 'data.val_dataloader and data.val',
    'optim_wrapper': 'optimizer and optimizer_config',
    'param_scheduler': 'lr_config',
    'train_cfg.max_epochs': 'runner.max_epochs',
    'train_cfg.max_iters': 'runner.max_iters',
    'default_hooks': 'checkpoint_config, log_config and custom_hooks',
    'val_evaluator': 'evaluation',
    'env_cfg': 'cudnn_benchmark and dist_params',
    'resume': 'resume_from',
}
_READ_BY_BOTH = 'model custom_hooks custom_imports load_from work_dir log_level auto_scale_lr '
_READ_BY_THE_RUNNER = {
    'mmengine': _READ_BY_BOTH
    + 'train_dataloader val_dataloader test_dataloader train_cfg val_cfg test_cfg optim_wrapper '
    'param_scheduler val_evaluator test_evaluator default_hooks data_preprocessor resume env_cfg '
    'launcher log_processor visualizer default_scope randomness tta_model tta_pipeline',
    'mmcv1': _READ_BY_BOTH
    + 'data optimizer optimizer_config lr_config momentum_config runner evaluation workflow fp16 '
    'checkpoint_config log_config resume_from dist_params',
}


def lint(config: LoadedConfig) -> tuple[str, ...]:
    """A warning for each setting that will not do what its author meant."""
    chain = read_chain(config)
    fitted = config.path is not None and read_header(config.path) is not None
    return (
        *_other_generation(config, chain),
        *_package_quirks(config),
        *_dead_variables(config, chain),
        *(resume_warning(config) if fitted else ()),
    )


def resume_warning(config: LoadedConfig) -> tuple[str, ...]:
    key = dialect_for(config).resumes()
    if not key:
        return ()
    return (
        f'{key} is set. Resuming a checkpoint from before the fit brings back its lr, schedule '
        'and iteration count, which undoes the fit. Start from such a checkpoint with load_from '
        'alone, in a new work_dir.',
    )


def _other_generation(config: LoadedConfig, chain: Sequence[Link]) -> Iterator[str]:
    engine = config.generation == 'mmengine'
    for key, instead in (_IGNORED_BY_MMENGINE if engine else _IGNORED_BY_MMCV1).items():
        path = key.split('.')
        if lookup(config.tree, *path) in (None, False):
            continue
        if not any(path[0] in link.reads for link in chain):
            owner, reader = ('mmcv 1.x', 'mmengine') if engine else ('mmengine', 'mmcv 1.x')
            yield f'{key} is a key of {owner}, and {reader} ignores it. Use {instead}.'


def _package_quirks(config: LoadedConfig) -> Iterator[str]:
    tree, package = config.tree, config.package
    if config.style == 'lazy' and lookup(tree, 'custom_imports', 'imports'):
        yield 'A read_base() config ignores custom_imports. Import the class and use it as type.'
    if config.generation != 'mmcv1':
        return
    if package == 'mmseg' and tree.get('fp16') and not dialect_for(config).settings().amp:
        yield "mmseg ignores fp16 in training. Use optimizer_config.type='Fp16OptimizerHook'."
    if package != 'mmdet' and lookup(tree, 'auto_scale_lr', 'enable'):
        yield f'{package} 0.x ignores auto_scale_lr. Scale optimizer.lr yourself.'
    hooks = [type_name(hook) for hook in tree.get('custom_hooks') or ()]
    second = next((name for name in hooks if name.endswith('OptimizerHook')), '')
    if second and tree.get('optimizer_config') is not None:
        yield (
            f'{second} in custom_hooks runs backward a second time, after optimizer_config. '
            'Make it the type of optimizer_config instead.'
        )
    batch = dialect_for(config).settings().train_batch
    shared = lookup(tree, 'data', 'samples_per_gpu', default=batch)
    if shared != batch:
        old_name = package == 'mmdet' and 'imgs_per_gpu' in tree['data']
        winner = 'imgs_per_gpu' if old_name else 'train_dataloader.samples_per_gpu'
        yield f'data.samples_per_gpu={shared} does not set the batch: data.{winner}={batch} does.'


def _dead_variables(config: LoadedConfig, chain: Sequence[Link]) -> Iterator[str]:
    """Helper variables that were given a new value after everything had been made from them."""
    read_by_runner = _READ_BY_THE_RUNNER[config.generation].split()
    for name, value in config.tree.items():
        index = next((i for i, link in enumerate(chain) if link.sets(name)), None)
        if index is None or name in read_by_runner or chain[index].stock:
            continue
        link, bases = chain[index], chain[index + 1 :]
        if any(name in nearer.reads for nearer in chain[: index + 1]):
            continue
        own = {path: item for path, item in link.values.items() if path[0] == name}
        if all(restates(path, item, bases) for path, item in own.items()):
            continue
        if isinstance(value, (dict, list)) and _is_used(config.tree, name, value):
            continue
        # A dump from a work dir has no base, yet its variables are just as dead.
        if any(name in base.reads for base in bases) or name in ('train_pipeline', 'optimizer'):
            yield (
                f'{link.name} sets {name}, which reaches nothing: the settings made from it keep '
                'the old value. Set those too.'
            )


def _is_used(tree: Tree, name: str, value: Any) -> bool:
    return any(
        item == value and (path or key != name)
        for path, node in walk(tree)
        for key, item in node.items()
    )
