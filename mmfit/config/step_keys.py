"""Which parts of a config decide the memory of a step."""

from __future__ import annotations

import re

from mmfit.config.pipelines import CAP_HOOK
from mmfit.core.job import LoadedConfig, Phase
from mmfit.core.tree import Tree, type_name

_ALWAYS = (
    'model',
    'data_preprocessor',
    'default_scope',
    'custom_imports',
    'activation_checkpointing',
)
_KEYS = {
    ('mmcv1', 'train'): ('data', 'optimizer', 'custom_hooks', 'train_cfg', 'test_cfg'),
    ('mmcv1', 'val'): ('data', 'train_cfg', 'test_cfg'),
    ('mmengine', 'train'): ('train_dataloader', 'optim_wrapper', 'custom_hooks'),
    ('mmengine', 'val'): ('val_dataloader',),
}
# These count wherever they are listed, but the trace looks for them in `custom_hooks`.
_COSTLY_HOOKS = re.compile('EMA|Switch')
_HOST_ONLY = frozenset({'num_workers', 'persistent_workers', 'prefetch_factor', 'pin_memory'})


def step_tree(config: LoadedConfig, phase: Phase) -> Tree:
    """The tree without what cannot change this phase's trace, so that more traces are shared."""
    keys = (*_ALWAYS, *_KEYS[config.generation, phase])
    tree = {key: config.tree[key] for key in keys if key in config.tree}
    hooks = config.tree.get('custom_hooks') or ()
    if phase == 'train' and config.generation == 'mmengine':
        named = (config.tree.get('default_hooks') or {}).values()
        costly = [hook for hook in named if _COSTLY_HOOKS.search(type_name(hook))]
        if costly:
            tree['custom_hooks'] = [*hooks, *costly]
    if phase == 'val' and config.generation == 'mmengine':
        tree['custom_hooks'] = [hook for hook in hooks if type_name(hook) == CAP_HOOK]
    loader = f'{phase}_dataloader'
    if 'data' in tree:
        tree['data'] = {key: item for key, item in tree['data'].items() if key in (phase, loader)}
    if isinstance(tree.get(loader), dict):
        tree[loader] = {key: item for key, item in tree[loader].items() if key not in _HOST_ONLY}
    if 'accumulative_counts' in (tree.get('optim_wrapper') or {}):
        tree['optim_wrapper'] = dict(tree['optim_wrapper'])
        del tree['optim_wrapper']['accumulative_counts']  # travels in `Settings`
    return tree


def unmodelled_features(config: LoadedConfig) -> list[str]:
    """Settings that change real memory in ways that the trace does not follow."""
    tree = config.tree
    wrapper = type_name(tree.get('model_wrapper_cfg'))
    hooks = [type_name(hook) for hook in tree.get('custom_hooks') or ()]
    found = {
        'torch.compile': tree.get('compile'),
        f'the {type_name(tree.get("strategy"))} strategy': tree.get('strategy'),
        wrapper: 'Sharded' in wrapper,
        'the branches that RFSearchHook adds': 'RFSearchHook' in hooks,
    }
    return [
        f'The estimate does not model {feature}, which changes the memory needed.'
        for feature, used in found.items()
        if used
    ]
