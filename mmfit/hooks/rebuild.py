"""Turn a built mmengine Runner into the one that an edited config would have given."""

from __future__ import annotations

import copy
import gc
import importlib
from typing import Any, Sequence

from mmengine.model import is_model_wrapper
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from mmengine.runner.priority import get_priority
from torch import nn

from mmfit.config import dialect_for
from mmfit.config.native import to_native, to_tree
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Edit, KeyPath, Tree
from mmfit.hooks.sandbox import kept_rng
from mmfit.levers.catalogue import LEVERS, named
from mmfit.runtime.engine import EngineSteps

# Acted on when the Runner was constructed, for good. Any other key is either rebuilt here, read
# from `runner.cfg` later or a variable that the Runner never reads.
_SETTLED = frozenset(
    {'work_dir', 'launcher', 'env_cfg', 'randomness', 'default_scope', 'visualizer', 'log_level'}
    | {'experiment_name', 'data_preprocessor', 'load_from', 'resume', 'runner_type'}
)
_MODEL = frozenset({'model', 'model_wrapper_cfg', 'find_unused_parameters', 'sync_bn'})


def unusable_levers(runner: Any, no_gpu: bool) -> frozenset[str]:
    """The levers that cannot be applied to this runner on this device."""
    from_its_config = (
        isinstance(runner, Runner)
        and isinstance(runner._train_dataloader, dict)
        and runner._train_dataloader == runner.cfg.get('train_dataloader')
        and runner.iter == 0
    )
    if not from_its_config:
        return frozenset(LEVERS)
    # A new model would lose what a script has attached to the old one.
    attached = any(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
        for module in unwrapped(runner.model).modules()
    )
    return named(lambda each: (attached and each.rebuilds_model) or (each.needs_gpu and no_gpu))


def unwrapped(model: Any) -> Any:
    return model.module if is_model_wrapper(model) else model


class Rebuild:
    """For `before_run`. Construction talks to no other rank, so it may fail on any of them;
    `finish` does, so call it on all ranks or on none."""

    def __init__(self, runner: Any, edits: Sequence[Edit]) -> None:
        self._runner = runner
        old = LoadedConfig(to_tree(runner.cfg), '', 'mmengine')
        self._old, self._new = dialect_for(old), dialect_for(old.edited(edits))
        self._changed = {str(edit.path[0]) for edit in edits}
        if self._changed & _SETTLED:
            keys = ', '.join(sorted(self._changed & _SETTLED))
            raise MMFitError(f'{keys} cannot be changed once the runner is built.')
        with kept_rng():
            for module in self._new.custom_imports():
                if module not in self._old.custom_imports():
                    importlib.import_module(module)
            self._cfg = to_native(self._new.tree, 'mmengine', lazy=True)
            self._model = self._new_model() if self._changed & _MODEL else None
            self._hooks = self._new_hooks()
            self._replace_loops()

    def finish(self, caller: Any) -> None:
        runner = self._runner
        for key in self._changed:
            runner.cfg[key] = self._fresh(key)
        with kept_rng():
            if self._model is not None:
                runner.model = None
                gc.collect()  # the old wrapper's gradient buckets go before the new ones come
                runner.model = runner.wrap_model(self._fresh('model_wrapper_cfg'), self._model)
            self._replace_optimization()
            self._replace_hooks(caller)
        if 'log_processor' in self._changed:
            runner.log_processor = runner.build_log_processor(self._fresh('log_processor') or {})
        runner.message_hub.update_info('cfg', runner.cfg.pretty_text)

    def _fresh(self, key: str) -> Any:
        return copy.deepcopy(self._cfg.get(key))  # builders take their configs apart

    def _new_model(self) -> nn.Module:
        """Built by the real constructors, around the very tensors that the old one holds."""
        old = unwrapped(self._runner.model)
        if 'model' not in self._changed:
            return old
        new = EngineSteps.build_model(self._cfg)
        if _shapes(new) != _shapes(old):
            raise MMFitError('The running model is not the one that its config describes.')
        old_modules = dict(old.named_modules())
        for name, module in new.named_modules():
            source = old_modules.get(name, nn.Module())
            for key, parameter in module.named_parameters(recurse=False):
                if not parameter.requires_grad:
                    source._parameters[key].requires_grad_(False)
            module._parameters.update(source._parameters)
            module._buffers.update(source._buffers)
            if getattr(source, '_is_init', False):
                module._is_init = True
        return new

    def _replace_loops(self) -> None:
        runner = self._runner
        if self._changed & {'train_dataloader', 'train_cfg'}:
            runner._train_dataloader = self._new_loader('train_dataloader', runner.train_dataloader)
            runner._train_loop = None  # stops an iteration loop's workers before the new ones start
            runner._train_loop = runner.build_train_loop(self._fresh('train_cfg'))
            runner._train_dataloader = self._fresh('train_dataloader')  # where scale_lr looks
        if runner.val_loop and self._changed & {'val_dataloader', 'val_cfg', 'val_evaluator'}:
            runner._val_dataloader = self._new_loader('val_dataloader', runner.val_dataloader)
            changed = 'val_evaluator' in self._changed
            runner._val_evaluator = (
                self._fresh('val_evaluator') if changed else runner.val_evaluator
            )
            runner._val_loop = runner.build_val_loop(self._fresh('val_cfg'))
        if runner._test_loop is not None and self._changed & {'test_dataloader', 'test_cfg'}:
            runner._test_dataloader = self._fresh('test_dataloader')
            runner._test_loop = self._fresh('test_cfg')

    def _new_loader(self, key: str, old: Any) -> Any:
        cfg = _SharesDataset(self._fresh(key))
        same_data = self._old.tree[key]['dataset'] == self._new.tree[key]['dataset']
        if same_data and 'num_batch_per_epoch' not in cfg:
            cfg['dataset'] = old.dataset  # reading annotations again can take minutes
        # With diff_rank_seed the sampler would draw another seed, and ask the other ranks for it.
        sampler = getattr(old.batch_sampler, 'sampler', old.sampler)
        if hasattr(sampler, 'seed') and isinstance(cfg.get('sampler'), dict):
            cfg['sampler'].setdefault('seed', sampler.seed)
        return self._runner.build_dataloader(cfg, seed=self._runner.seed)

    def _replace_optimization(self) -> None:
        """Always all three: a scheduler built on a used optimizer compounds its warm-up."""
        runner = self._runner
        runner.param_schedulers = None
        runner.auto_scale_lr = self._fresh('auto_scale_lr')
        runner.optim_wrapper = runner.build_optim_wrapper(self._fresh('optim_wrapper'))
        runner.scale_lr(runner.optim_wrapper, runner.auto_scale_lr)
        if self._cfg.get('param_scheduler') is not None:
            runner.param_schedulers = runner.build_param_scheduler(self._fresh('param_scheduler'))

    def _new_hooks(self) -> list[tuple[Any, Any]]:
        """Each hook whose config changed, after the live one that it replaces or None."""
        old, new = dict(self._old.hooks()), dict(self._new.hooks())
        if old.keys() - new.keys():
            raise MMFitError('A hook cannot be removed once the runner is built.')
        changed = [slot for slot, entry in new.items() if entry != old.get(slot)]
        return [(self._live_hook(slot, new), self._build_hook(slot)) for slot in changed]

    def _hook_class(self, slot: KeyPath) -> Any:
        cfg = self._cfg[slot[0]][slot[1]]
        if not isinstance(cfg['type'], str):
            return cfg['type']
        with HOOKS.switch_scope_and_registry(cfg.get('_scope_')) as registry:
            return registry.get(cfg['type'])

    def _live_hook(self, slot: KeyPath, entries: dict[KeyPath, Tree]) -> Any:
        """The runner keeps no link from config to hook, but it keeps hooks of a class in order."""
        kind = self._hook_class(slot)
        live = [hook for hook in self._runner.hooks if type(hook) is kind]
        if not live and slot not in dict(self._old.hooks()):
            return None
        slots = [other for other in entries if self._hook_class(other) is kind]
        slots.sort(key=lambda other: get_priority(entries[other].get('priority', kind.priority)))
        if len(slots) != len(live):
            raise MMFitError(f'The running {kind.__name__} is not the one in the config.')
        return live[slots.index(slot)]

    def _build_hook(self, slot: KeyPath) -> Any:
        cfg = copy.deepcopy(self._cfg[slot[0]][slot[1]])
        priority = cfg.pop('priority', None)
        hook = HOOKS.build(cfg)
        hook.priority = hook.priority if priority is None else priority
        return hook

    def _replace_hooks(self, caller: Any) -> None:
        hooks = self._runner.hooks  # the list that call_hook is walking through
        for old, new in self._hooks:
            if old is None:
                # Never ahead of the caller, which would then be called a second time.
                new.priority = max(get_priority(new.priority), get_priority(caller.priority))
                self._runner.register_hook(new)
            else:
                hooks[hooks.index(old)] = new
                if hooks.index(new) < hooks.index(caller):
                    new.before_run(self._runner)


class _SharesDataset(dict):
    """A loader's config. Runner.build_dataloader deep-copies it, a built dataset included."""

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        if not isinstance(self['dataset'], dict):
            memo[id(self['dataset'])] = self['dataset']
        return copy.deepcopy(dict(self), memo)


def _shapes(model: nn.Module) -> dict[str, Any]:
    return {
        name: tensor.shape for name, tensor in (*model.named_parameters(), *model.named_buffers())
    }
