"""The `switches` and `freeze_depths` questions: what the real constructors accept."""

from __future__ import annotations

import inspect
import re
import sys
import warnings
from contextlib import suppress
from typing import Any, Iterator, Sequence

from torch import nn

from mmfit.core.errors import ModelError
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Edit, KeyPath, Tree, lookup, type_name, walk
from mmfit.worker.framework import activate
from mmfit.worker.steps.building import build_model
from mmfit.worker.steps.failures import explained
from mmfit.worker.wrappable import wrappable_blocks

# `checkpoint` alone is left out: it names a file of weights.
_CHECKPOINT_KEY = re.compile(
    r'(with|use|num)_(cp|(act_|activation_|grad_|gradient_)?checkpoint(ing)?)'
    r'|(act|activation|grad|gradient)_checkpoint(ing)?|checkpoint_activations'
)
_WRAPPED_PARTS = ('backbone', 'neck')
_DEEPEST = 64


def switches(
    config: LoadedConfig,
    imports: Sequence[str],
    probe_shape: Sequence[int] | None,
    wrapped: Sequence[str],
) -> dict[str, Any]:
    """The checkpointing keys of the trainable parts, and the blocks to wrap in parts with none.

    Blocks are looked for only with `probe_shape`, an input; `wrapped` names those already taken.
    """
    model = _build(config, imports)
    found = [
        switch
        for path, node, module in _configured_modules(config.tree['model'], model)
        if _trainable_elements(module)
        for switch in _checkpoint_switches(path, node, module)
    ]
    found = [switch for switch in found if not any(_hands_down(it, switch) for it in found)]
    served = {name.partition('.')[0] for name in wrapped}
    served |= {switch['path'][0] for switch in found if switch['path']}
    parts = [part for part in _WRAPPED_PARTS if part not in served]
    blocks, untried = wrappable_blocks(model, parts, probe_shape) if probe_shape else ([], '')
    return {'switches': found, 'blocks': blocks, 'untried': untried}


def freeze_depths(config: LoadedConfig, imports: Sequence[str], path: KeyPath) -> dict[str, Any]:
    """The values of the freezing key of the backbone at `path` that each freeze more than now.

    `late` says that it freezes in `train()` rather than in its constructor.
    """

    def build(*edits: Edit, train: bool = True) -> Any:
        edited = config.edited(edits)
        model = _build(edited, imports, train)
        modules = _configured_modules(edited.tree['model'], model)
        return next((module for where, _, module in modules if where == path[1:]), None)

    backbone = build()
    accepted = _parameters(type(backbone)) if backbone else {}
    key = next((key for key in ('frozen_stages', 'frozen_exclude') if key in accepted), '')
    if not key:
        return {'key': '', 'depths': [], 'late': False}
    total = sum(parameter.numel() for parameter in backbone.parameters())
    now = _trainable_elements(backbone)
    left = list(_stages_left(backbone)) if key == 'frozen_stages' else [([], 0)] * bool(now)

    # The constructor has the last word at both ends: it may ignore or refuse such a value.
    def freezes(value: Any) -> bool:
        try:
            return _trainable_elements(build(Edit((*path, key), value))) < now
        except ModelError:
            return False

    for end in (0, -1):
        while left and not freezes(left[end][0]):
            left.pop(end)
    late = bool(left) and _freezes_late(build(Edit((*path, key), left[-1][0]), train=False))
    depths = [{'value': value, 'share': 1 - elements / total} for value, elements in left]
    return {'key': key, 'depths': depths, 'late': late}


def _build(config: LoadedConfig, imports: Sequence[str], train: bool = True) -> nn.Module:
    with explained('build the model'), warnings.catch_warnings():
        warnings.simplefilter('ignore')
        cfg, _ = activate(config, imports)
        model = build_model(cfg, config)
        if train:
            model.train()
    return model


def _configured_modules(
    description: Tree, model: nn.Module
) -> Iterator[tuple[KeyPath, Tree, nn.Module]]:
    """Each part of the model's config with a module that was built from it."""
    by_name = dict(model.named_modules())
    by_type: dict[str, nn.Module] = {}
    # A student comes before its frozen teacher, which was built from the same config.
    for module in sorted(by_name.values(), key=lambda each: not _trainable_elements(each)):
        by_type.setdefault(type(module).__name__, module)
    for path, node in walk(description):
        built = by_name.get('.'.join(map(str, path)))
        if type_name(node) and type(built).__name__ != type_name(node):
            # The key and the attribute differ, or the class is registered under another name.
            built = by_type.get(type_name(node), built)
        if built is not None:
            yield path, node, built


def _parameters(cls: type) -> dict[str, tuple[Any, type]]:
    """Name -> default and owner of each argument, following `**kwargs` up the base classes."""
    found: dict[str, tuple[Any, type]] = {}
    for owner in cls.__mro__:
        if '__init__' not in vars(owner):
            continue
        parameters = inspect.signature(vars(owner)['__init__']).parameters.values()
        for parameter in parameters:
            found.setdefault(parameter.name, (parameter.default, owner))
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def _checkpoint_switches(path: KeyPath, node: Tree, module: nn.Module) -> Iterator[dict[str, Any]]:
    for key, (default, owner) in _parameters(type(module)).items():
        if not _CHECKPOINT_KEY.fullmatch(key):
            continue
        # An integer default marks a count of layers, where True would mean just one.
        value: int | bool = True
        if type(default) is int:
            value = lookup(node, 'num_layers') or len(getattr(module, 'layers', ())) or 1
        on = int(node.get(key, default if default is not inspect.Parameter.empty else 0) or 0)
        yield {
            'path': path,
            'key': key,
            'value': value,
            'on': on >= value,
            'fairscale': _uses_fairscale(owner),
        }


def _hands_down(outer: dict[str, Any], inner: dict[str, Any]) -> bool:
    """A module passes its own key to what it builds from a `..._cfg`, and twice is an error."""
    *above, name = inner['path'] or ['']
    is_inside = list(outer['path']) == above[: len(outer['path'])] and outer is not inner
    return is_inside and outer['key'] == inner['key'] and str(name).endswith('_cfg')


def _uses_fairscale(cls: type) -> bool:
    with suppress(OSError, TypeError, KeyError):
        wraps = 'checkpoint_wrapper' in inspect.getsource(cls)
        return wraps and 'fairscale' in inspect.getsource(sys.modules[cls.__module__])
    return False


def _stages_left(backbone: Any) -> Iterator[tuple[Any, int]]:
    """Each deeper `frozen_stages` with the weights left to train, by the backbone's own code."""
    left = _trainable_elements(backbone)
    now = getattr(backbone, 'frozen_stages', None)
    for depth in range(now + 1 if isinstance(now, int) else 0, _DEEPEST):
        backbone.frozen_stages = depth
        try:
            getattr(backbone, '_freeze_stages', backbone.train)()
        except (AttributeError, IndexError, KeyError, AssertionError, ValueError):
            return  # past the last stage
        if _trainable_elements(backbone) < left:
            left = _trainable_elements(backbone)
            yield depth, left


def _freezes_late(backbone: nn.Module) -> bool:
    constructed = _trainable_elements(backbone)
    backbone.train()
    return _trainable_elements(backbone) < constructed


def _trainable_elements(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)
