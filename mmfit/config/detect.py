"""Which package and generation a config is written for."""

from __future__ import annotations

import re
from typing import Any, Iterator

from mmfit.core.errors import MMFitError
from mmfit.core.job import Generation
from mmfit.core.tree import Reference, Tree, lookup, type_name, walk

PACKAGES = ('mmdet', 'mmseg', 'mmcls', 'mmpretrain')

_MODULE_NAME = re.compile(r'[\w-]+(\.[\w-]+)*')
_OTHER_PROJECTS = frozenset(
    {
        *('mmaction', 'mmagic', 'mmdet3d', 'mmedit', 'mmflow', 'mmgen', 'mmocr', 'mmpose'),
        *('mmrazor', 'mmrotate', 'mmselfsup', 'mmtrack', 'mmyolo'),
    }
)
# Users' configs often carry a few dead keys of the other generation, so the keys vote.
_GENERATION_KEYS: dict[Generation, tuple[str, ...]] = {
    'mmengine': (
        *('train_dataloader', 'val_dataloader', 'optim_wrapper', 'param_scheduler'),
        *('default_scope', 'default_hooks', 'env_cfg', 'val_evaluator', 'val_cfg'),
    ),
    'mmcv1': (
        *('data', 'optimizer_config', 'lr_config', 'runner', 'total_epochs', 'total_iters'),
        *('checkpoint_config', 'log_config', 'evaluation', 'workflow'),
    ),
}
# What a training pipeline hands to the model. Detectors can ask for semantic maps as well,
# so the order matters.
_PIPELINE_SIGNS = {
    'mmdet': {'PackDetInputs', 'PackTrackInputs', 'PackReIDInputs', 'gt_bboxes', 'gt_masks'},
    'mmseg': {'PackSegInputs', 'gt_semantic_seg'},
    'mmcls': {'PackInputs', 'PackClsInputs', 'PackMultiTaskInputs', 'gt_label'},
}
_MODEL_SIGNS = {
    'mmseg': {'decode_head', 'EncoderDecoder'},
    'mmdet': {'bbox_head', 'roi_head', 'rpn_head', 'mask_head', 'panoptic_head', 'detector'},
    'mmcls': {'ImageClassifier', 'TimmClassifier', 'HuggingFaceClassifier'},
}


def detect(tree: Tree, name: str = 'This config') -> tuple[str, Generation]:
    """The package that serves a training config, and its generation."""
    if not isinstance(tree.get('model'), dict) or not tree['model'].get('type'):
        raise _not_for_training(name, 'it has no `model` with a `type`')
    generation = _generation(tree, name)
    package = _package(tree, generation, name)
    if package in ('mmcls', 'mmpretrain'):
        # mmcls 1.0rc was renamed to mmpretrain.
        package = 'mmcls' if generation == 'mmcv1' else 'mmpretrain'
    return package, generation


def named_modules(tree: Tree) -> set[str]:
    """The modules that a config imports, or names as the scope of a type."""
    declared = lookup(tree, 'custom_imports', 'imports')
    names = [declared] if isinstance(declared, str) else list(_sequence(declared))
    for _, node in walk(tree):
        names.append(node.get('_scope_'))
        names.extend(value.module for value in node.values() if isinstance(value, Reference))
        if isinstance(node.get('type'), str):
            names.append(node['type'].rpartition('.')[0])
    return {name for name in names if isinstance(name, str) and _MODULE_NAME.fullmatch(name)}


def _not_for_training(name: str, reason: str) -> MMFitError:
    return MMFitError(
        f'{name} is not a training config of mmdet, mmseg, mmcls or mmpretrain: {reason}.',
        "Pass the config that you give to tools/train.py. For any other trainer's config or a "
        'log, `mmfit diagnose FILE` lists the batch sizes and looks for the cause.',
    )


def _generation(tree: Tree, name: str) -> Generation:
    training_data: dict[Generation, Any] = {
        'mmengine': lookup(tree, 'train_dataloader', 'dataset'),
        'mmcv1': lookup(tree, 'data', 'train'),
    }
    votes = {
        generation: sum(key in tree for key in keys)
        for generation, keys in _GENERATION_KEYS.items()
    }
    generation = max(votes, key=lambda each: (votes[each], bool(training_data[each])))
    if not training_data[generation]:
        key = '`data.train`' if generation == 'mmcv1' else '`train_dataloader.dataset`'
        raise _not_for_training(name, f'it has no {key}')
    return generation


def _package(tree: Tree, generation: Generation, name: str) -> str:
    model = tree['model']
    scope = str(tree.get('default_scope')) if generation == 'mmengine' else None
    if scope in PACKAGES:
        return str(scope)
    if scope in _OTHER_PROJECTS:
        raise _not_for_training(name, f'it is written for {scope}')
    data = tree['data']['train'] if generation == 'mmcv1' else tree['train_dataloader']
    for signs, found in (
        (_PIPELINE_SIGNS, set(_pipeline_words(data))),
        (_MODEL_SIGNS, {type_name(model), *model}),
    ):
        for package, words in signs.items():
            if words & found:
                return package
    for scope in (_scope_of(model), model.get('_scope_')):
        if scope in PACKAGES:
            return str(scope)
    raise _not_for_training(
        name, f'its model, {type_name(model)}, is not a detector, segmentor or image classifier'
    )


def _pipeline_words(data: Any) -> Iterator[str]:
    for _, node in walk(data):
        yield type_name(node)
        yield from (key for key in _sequence(node.get('keys')) if isinstance(key, str))


def _scope_of(node: Tree) -> str | None:
    declared = node.get('type')
    if isinstance(declared, Reference):
        return declared.module.partition('.')[0]
    if isinstance(declared, str) and '.' in declared:
        return declared.partition('.')[0]
    return None


def _sequence(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, (list, tuple)) else ()
