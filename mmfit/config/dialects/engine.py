"""The keys of configs that mmengine's Runner reads."""

from __future__ import annotations

import os
import re
from typing import Any, Iterator, Sequence

from mmfit.config.dialects.base import CAP_HOOK, Dialect, Edits
from mmfit.config.dialects.keys import ENGINE, FSDP_PARTS, LOADER_PROCESSES, OPTIM_WRAPPER, Keys
from mmfit.config.optimizers import OWN_FSDP, STOCK_FSDP, STRATEGY_RUNNERS, ZERO, ZERO_HOOK, is_zero
from mmfit.config.pipelines import routes
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Phase, Settings
from mmfit.core.tree import (
    REMOVE,
    Edit,
    KeyPath,
    Reference,
    Tree,
    apply_edits,
    lookup,
    type_name,
    walk,
)

_TRAIN = 'train_dataloader'
_VAL = 'val_dataloader'
_OF_A_LOOP = ('dataloader', 'cfg', 'evaluator')
_ONLY_TRAINS = (_TRAIN, 'train_cfg', 'optim_wrapper', 'compile')
_ADD_TTA = 'Add tta_model and tta_pipeline, as tools/test.py needs them, or drop --tta.'
_BUCKET_VIEW = ('model_wrapper_cfg', 'gradient_as_bucket_view')
_LOST_UNDER_FSDP = ('runner_type', 'strategy', 'model_wrapper_cfg', 'sync_bn', 'compile')
_SUITS_FSDP = re.compile(  # hooks that never touch a weight
    r'^$|Visualization|^(MMFit|Checkpoint|IterTimer|DistSamplerSeed|Logger|RuntimeInfo|EmptyCache'
    r'|ParamScheduler|EarlyStopping|NumClassCheck|ClassNumCheck|PipelineSwitch)Hook$'
)
_DDP = 'MMDistributedDataParallel'
_BATCH_SAMPLER_SIZE = (_TRAIN, 'batch_sampler', 'batch_size')
# Of the default hooks, these change a step. A trace is sent them as custom hooks.
_TRACED_HOOKS = {'train': 'EMA|Switch', 'val': f'^{CAP_HOOK}$'}


class EngineDialect(Dialect):
    library = 'mmengine'
    caps_results = True
    inherits_from_packages = True
    lazy_imports = True
    scope_key = 'default_scope'
    random_resizer = 'BatchSyncRandomResize'
    square_is_wide = True
    takes_bf16 = True
    keys = ENGINE

    def settings(self) -> Settings:
        self._check_optimizers()
        validates = self.dataset_path('val') is not None
        wrapper = self._wrapper_paths()[0]
        return Settings(
            train_batch=self._batch(_TRAIN),
            val_batch=self._batch(_VAL) if validates else None,
            accumulation=self._count((*wrapper, 'accumulative_counts'), 1),
            amp=self._amp_dtype(wrapper),
            val_amp=bool(self._get('val_cfg', 'fp16')),
            train_workers=self._count((_TRAIN, 'num_workers'), 0, least=0),
            val_workers=self._count((_VAL, 'num_workers'), 0, least=0) if validates else 0,
            persistent_workers=self._persistent(_TRAIN),
            prefetch_factor=self._get(_TRAIN, 'prefetch_factor') or 2,
            pin_memory=bool(self._get(_TRAIN, 'pin_memory', default=self.package.pins_memory)),
            grad_clip=self._get(*wrapper, 'clip_grad') or None,
            find_unused_parameters=not self.find_unused_parameters(),
            cudnn_benchmark=bool(self._get('env_cfg', 'cudnn_benchmark')),
            bucket_view=bool(self._get(*_BUCKET_VIEW)),
        )

    @staticmethod
    def dataset_root(phase: str) -> KeyPath:
        return (f'{phase}_dataloader', 'dataset')

    def loader(self, phase: str) -> Tree:
        return self._get(f'{phase}_dataloader') or {}

    def groups_by_aspect(self) -> bool:
        names = [type_name(self._get(_TRAIN, key)) for key in ('batch_sampler', 'sampler')]
        return any('AspectRatio' in name or 'Group' in name for name in names)

    def mixes_leftovers(self, batch_size: int) -> bool:
        endless = type_name(self._get(_TRAIN, 'sampler')) == 'InfiniteSampler'
        grouping = type_name(self._get(_TRAIN, 'batch_sampler')) == 'AspectRatioBatchSampler'
        return grouping and not endless and batch_size > 1 + self.drops_leftovers()

    def drops_leftovers(self) -> bool:
        return bool(self._get(_TRAIN, 'batch_sampler', 'drop_last'))

    def dataset_files(self, dataset: Tree) -> list[tuple[Any, Any]]:
        annotations, folder = dataset.get('ann_file'), dataset.get('data_prefix')
        if isinstance(folder, dict):
            keys = ('sub_data_root', 'img', 'img_path')
            folder = next((folder[key] for key in keys if folder.get(key)), '')
        split, kind = dataset.get('split'), type_name(dataset)
        if split and kind.startswith('ImageNet'):
            folder, listed = folder or split, os.path.join('meta', f'{split}.txt')
            root = str(dataset.get('data_root') or '')
            if not annotations and os.path.exists(os.path.join(root, listed)):
                annotations = listed
        return [('images.txt', 'images') if kind == 'CUB' else (annotations, folder)]

    def filter_options(self, dataset: Tree) -> tuple[Any, Any, Any] | None:
        if dataset.get('indices') is not None:
            return None
        drops_empty = lookup(dataset, 'filter_cfg', 'filter_empty_gt')
        min_size = lookup(dataset, 'filter_cfg', 'min_size', default=0)
        return drops_empty, min_size, lookup(dataset, 'metainfo', 'classes')

    def start_method(self, gpus: int) -> str | None:
        return self._get('env_cfg', 'mp_cfg', 'mp_start_method')

    def packs_annotations(self, phase: Phase) -> bool:
        parts = walk(self._get(*self.dataset_root(phase)))
        return not any(part.get('serialize_data') is False for _, part in parts)

    def step_tree(self, phase: Phase) -> Tree:
        unknown = [hook for _, hook in self.unknown_hooks()]
        hooks = [
            hook
            for (key, _), hook in self.hooks()
            if re.search(_TRACED_HOOKS[phase], type_name(hook))
            or (phase == 'train' and (key == 'custom_hooks' or hook in unknown))
        ]
        unseen = [(f'{phase}_dataloader', key) for key in LOADER_PROCESSES.split()]
        unseen.append(('optim_wrapper', 'accumulative_counts'))  # travels in `Settings`
        tree = {**super().step_tree(phase), 'custom_hooks': hooks}
        if phase == 'train' and self._runs_strategy():
            tree.update({key: self._get(key) for key in ('runner_type', 'strategy')})
        return apply_edits(tree, (Edit(path, REMOVE) for path in unseen))

    def test_tree(self) -> Tree:
        tree = self.step_tree('val')
        unknown = (hook for _, hook in self.unknown_hooks())
        return {**tree, 'custom_hooks': [*tree['custom_hooks'], *unknown]}

    def unmodelled(self) -> Iterator[tuple[KeyPath, str]]:
        yield from super().unmodelled()
        for path, metric in walk(self._get('val_evaluator'), ('val_evaluator',)):
            if metric.get('collect_device') == 'gpu':
                yield (*path, 'collect_device'), 'collect_device'
        for path, hook in self.hooks():
            recipes = hook.get('schedule') if type_name(hook) == 'SwitchRecipeHook' else None
            for stage, recipe in enumerate(recipes or ()):
                for key in filter(recipe.get, ('batch_augments', 'loss')):
                    yield (*path, 'schedule', stage, key), key

    def ignored_settings(self) -> Iterator[str]:
        if self.config.style == 'lazy' and self.custom_imports():
            yield (
                'A read_base() config ignores custom_imports. Import the class and use it as type.'
            )
        flat = ('paramwise_cfg', 'clip_grad') if type_name(self.fsdp()) == STOCK_FSDP else ()
        for key in (key for key in flat if self._get('optim_wrapper', key)):
            yield (
                f"Under {STOCK_FSDP}, {key} sees only a rank's flattened shards, so training can "
                f'differ from that without FSDP. {OWN_FSDP}, from mmfit.hooks.fsdp, mends that.'
            )
        saver = self._get('default_hooks', 'checkpoint', default={})
        saves_state = saver is not None and saver.get('save_optimizer', True)
        gathers = any(type_name(hook) == ZERO_HOOK for _, hook in self.hooks())
        is_sharded = any(map(is_zero, self.optimizers().values()))
        if is_sharded and self._has_stock_runner() and saves_state and not gathers:
            yield (
                f'{ZERO} stalls at the first checkpoint, as only rank 0 is asked for its state. '
                f'Add mmfit.hooks.zero to custom_imports, and {ZERO_HOOK} to custom_hooks.'
            )

    def by_iteration(self) -> bool:
        loop = self._get('train_cfg') or {}
        return 'max_iters' in loop and ('max_epochs' not in loop or 'Iter' in type_name(loop))

    def run_length(self) -> Any:
        return self._get('train_cfg', 'max_iters' if self.by_iteration() else 'max_epochs')

    def resumes(self) -> str:
        return 'resume' if self._get('resume') else ''

    def batch(self, size: int) -> Edits:
        # auto_scale_lr reads the loader's own key even where a batch sampler's beats it.
        edits = [Edit((_TRAIN, 'batch_size'), size)]
        if self._has(_TRAIN, 'sampler', 'batch_size'):
            edits.append(Edit((_TRAIN, 'sampler', 'batch_size'), size))
        if self._has(*_BATCH_SAMPLER_SIZE):
            edits.append(Edit(_BATCH_SAMPLER_SIZE, size))
        if self._sizes_per_dataset():
            edits = [Edit(self._batch_path(_TRAIN), self._sizes_per_dataset(size))]
        for index, hook in enumerate(self._get('custom_hooks') or ()):
            if type_name(hook) == 'SwAVHook':
                edits.append(Edit(('custom_hooks', index, 'batch_size'), size))
        return self._changed(edits)

    def batch_refusal(self, size: int) -> str:
        if size >= 1 and 0 in self._samples_per_source(size):
            shares = ' + '.join(map(str, self._samples_per_source(size)))
            return f'the sampler would draw {shares} samples from its sources, dropping one'
        return super().batch_refusal(size)

    def whole_batches(self) -> Edits:
        sampler = type_name(self._get(_TRAIN, 'sampler'))
        if 'Infinite' in sampler or 'MultiSource' in sampler:
            return ()
        batch_sampler = self._get(_TRAIN, 'batch_sampler')
        if not batch_sampler:
            return self._changed([Edit((_TRAIN, 'drop_last'), True)])
        if 'drop_last' in batch_sampler or type_name(batch_sampler) == 'AspectRatioBatchSampler':
            return self._changed([Edit((_TRAIN, 'batch_sampler', 'drop_last'), True)])
        return ()

    def keeps_source_mix(self, size: int) -> bool:
        now = self._batch(_TRAIN)
        pairs = zip(self._samples_per_source(now), self._samples_per_source(size))
        return all(old * size == new * now for old, new in pairs)

    def is_distributed(self, gpus: int) -> bool:
        # Sharding needs a process group, which only a launcher sets up.
        return gpus > 1 or bool(self.fsdp()) or any(map(is_zero, self.optimizers().values()))

    def accumulation(self, steps: int) -> Edits:
        return tuple(
            Edit((*wrapper, 'accumulative_counts'), steps)
            for wrapper in self._wrapper_paths()
            if self._get(*wrapper, 'accumulative_counts', default=1) != steps
        )

    def accumulation_refusal(self, gpus: int = 1) -> str:
        if self.foreign_engine() == 'DeepSpeed':
            return 'DeepSpeed takes its accumulation from the strategy, which mmfit does not edit'
        if gpus > 1 and self._get('model_wrapper_cfg', 'static_graph'):
            return 'DDP with static_graph=True fails on the no_sync() steps that accumulation takes'
        return ''

    def amp(self, dtype: str = 'float16') -> Edits:
        if self.amp_refusal():
            raise MMFitError(f'AMP cannot be switched on: {self.amp_refusal()}.')
        edits = []
        for wrapper in self._wrapper_paths():
            if self._amp_dtype(wrapper) is None:
                by_class = isinstance(self._get(*wrapper, 'type'), Reference)
                kind = Reference('mmengine.optim', 'AmpOptimWrapper')
                edits.append(Edit((*wrapper, 'type'), kind if by_class else kind.name))
                edits.append(Edit((*wrapper, 'loss_scale'), 'dynamic'))
                edits += [Edit((*wrapper, 'dtype'), dtype)] * (dtype != 'float16')
        return self._changed(edits)

    def amp_refusal(self) -> str:
        for wrapper in self._wrapper_paths():
            kind = self._wrapper_type(wrapper)
            if kind != 'OptimWrapper' and self._amp_dtype(wrapper) is None:
                return f'it would replace the custom optimizer wrapper {kind}'
        return ''

    def bucket_view(self) -> Edits:
        given = self._get('model_wrapper_cfg')
        if not self._has_stock_runner():
            return ()
        if given is not None:
            return (Edit(_BUCKET_VIEW, True),) if type_name(given) in ('', _DDP) else ()
        # The runner's own two arguments are lost once a wrapper is configured.
        unused = {'find_unused_parameters': True} if self._get('find_unused_parameters') else {}
        wrapper = {'type': _DDP, _BUCKET_VIEW[-1]: True, 'broadcast_buffers': False, **unused}
        return (Edit(('model_wrapper_cfg',), wrapper),)

    def zero_refusal(self) -> str:
        wrapper = self._wrapper_paths()[0]
        constructor = str(self._get('optim_wrapper', 'constructor', default='Default'))
        if not self._has_stock_runner():
            return 'the config has a runner of its own'
        if self._wrapper_type(wrapper) not in OPTIM_WRAPPER.types.split():
            return f'{self._wrapper_type(wrapper)} may not work with a sharded optimizer'
        if not re.search('Default|Decay', constructor):
            return f'{constructor} may not build a sharded optimizer'
        return ''

    def fsdp(self) -> Tree | None:
        is_fsdp = type_name(self._get('strategy')) in (STOCK_FSDP, OWN_FSDP)
        return self._get('strategy') if is_fsdp and self._runs_strategy() else None

    def fsdp_refusal(self) -> str:
        if not self.package.takes_runner_type:
            return f"{self.config.package}'s train script builds only the plain Runner"
        if self.config.style == 'lazy':
            return 'a read_base() config cannot import its strategy'
        if self._get('model', 'test_cfg', 'mode') == 'slide':
            return 'ranks with unlike numbers of sliding windows would wait for ever'
        if any(map(is_zero, self.optimizers().values())):
            return 'the optimizer is sharded by ZeRO'
        if self._wrapper_type(self._wrapper_paths()[0]) not in OPTIM_WRAPPER.types.split():
            return 'the optimizer wrapper may not work with shards'
        if any(optimizer.get('fused') for optimizer in self.optimizers().values()):
            return 'a fused optimizer cannot be built before the weights are on the GPU'
        if any('num_batch_per_epoch' in self.loader(phase) for phase in ('train', 'val')):
            return 'its runner takes no num_batch_per_epoch'
        keys = [key for key in _LOST_UNDER_FSDP if self._get(key) not in (None, False, 'Runner')]
        hooks = [
            type_name(hook) for _, hook in self.hooks() if not _SUITS_FSDP.search(type_name(hook))
        ]
        return next((f'`{name}` may not work under FSDP' for name in (*keys, *hooks)), '')

    def foreign_engine(self) -> str:
        named = ' '.join(type_name(self._get(key)) for key in ('strategy', 'optim_wrapper'))
        return next((name for name in ('DeepSpeed', 'ColossalAI') if name in named), '')

    def val_batch(self, size: int, phase: Phase = 'val') -> Edits:
        if self.dataset_path(phase) is None:
            return ()
        return self._changed([Edit(self._batch_path(f'{phase}_dataloader'), size)])

    def tested(self, tta: bool) -> LoadedConfig:
        tree = apply_edits(self.tree, self._tta_edits() if tta else ())
        edits = [Edit((f'val_{key}',), tree.get(f'test_{key}')) for key in _OF_A_LOOP]
        return self.config.edited([*edits, *(Edit((key,), None) for key in _ONLY_TRAINS)])

    def tta_model(self) -> Tree:
        found = self._get('tta_model') or self.package.testing.default_tta_model
        if not found:
            raise self._without_tta('the config has no tta_model', _ADD_TTA)
        return dict(found)

    def test_arguments(self) -> list[str]:
        return []

    def pipeline_paths(self, phase: Phase, tta: bool = False) -> list[KeyPath]:
        own = tta and self._get('tta_pipeline')
        return [('tta_pipeline',)] if own else super().pipeline_paths(phase)

    def workers(self, train: int | None = None, val: int | None = None) -> Edits:
        edits = []
        for loader, count in ((_TRAIN, train), (_VAL, val)):
            if count is None or not self._get(loader):
                continue
            edits.append(Edit((loader, 'num_workers'), count))
            # torch refuses both options in a loader that has no workers.
            if count == 0 and self._persistent(loader):
                edits.append(Edit((loader, 'persistent_workers'), False))
            if count == 0 and self._has(loader, 'prefetch_factor'):
                edits.append(Edit((loader, 'prefetch_factor'), REMOVE))
        return self._changed(edits)

    def add_hook(self, name: str, hook: Tree) -> Edits:
        if not super().add_hook(name, hook):
            return ()
        if hook['type'] == 'MMFitHook':
            hook = {**hook, 'type': self.component('mmfit.hooks', 'MMFitHook')}
        return (Edit(('default_hooks', name), hook),)

    def find_unused_parameters(self) -> Edits:
        # The top-level key is read only when there is no `model_wrapper_cfg`.
        owner = ('model_wrapper_cfg',) if self._get('model_wrapper_cfg') else ()
        return self._changed([Edit((*owner, 'find_unused_parameters'), True)])

    def checkpointed_modules(self) -> tuple[str, ...]:
        path = (
            ('strategy', 'recomputed') if self._runs_strategy() else ('activation_checkpointing',)
        )
        names = self._get(*path) or ()
        return (names,) if isinstance(names, str) else tuple(names)

    def checkpoint_modules(self, names: Sequence[str]) -> Edits:
        wrapped = tuple(dict.fromkeys((*self.checkpointed_modules(), *names)))
        if wrapped == self.checkpointed_modules():
            return ()
        if type_name(self.fsdp()) == OWN_FSDP:
            return (Edit(('strategy', 'recomputed'), list(wrapped)),)
        return (Edit(('activation_checkpointing',), list(wrapped)),) * (not self._runs_strategy())

    def _tta_edits(self) -> Iterator[Edit]:
        if not self.package.testing.tta_flag:
            reason = f"{self.config.package}'s test script has no such option"
            raise self._without_tta(
                reason, 'Pass --test, which runs what the config itself asks for.'
            )
        if self._get(*self.dataset_root('test'), 'datasets'):
            reason = 'the test set joins several datasets, whose pipelines the script cannot set'
            raise self._without_tta(reason, 'Test them one at a time.')
        for route in routes(self.tree, self.dataset_root('test')):
            path = (*route.dataset, 'pipeline')
            pipeline = self._get('tta_pipeline')
            if not pipeline and not (self.package.testing.default_tta_model and self._get(*path)):
                raise self._without_tta('the config has no tta_pipeline', _ADD_TTA)
            yield Edit(path, pipeline or _with_flip(self._get(*path)))
            if self._get(*route.dataset, 'batch_shapes_cfg'):  # it would fix the size of every view
                yield Edit((*route.dataset, 'batch_shapes_cfg'), None)

    def _parts(self) -> list[tuple[KeyPath, Keys]]:
        wrappers = ((path, OPTIM_WRAPPER) for path in self._wrapper_paths())
        return [*super()._parts(), *wrappers, *(FSDP_PARTS.items() if self.fsdp() else ())]

    def _runs_strategy(self) -> bool:
        return self._get('runner_type') in STRATEGY_RUNNERS and self.package.takes_runner_type

    def _has_stock_runner(self) -> bool:
        return self._get('runner_type') in (None, 'Runner')

    def _persistent(self, loader: str) -> bool:
        default = self.package.persistent_workers
        return bool(self._get(loader, 'persistent_workers', default=default))

    def _batch_path(self, loader: str) -> KeyPath:
        own = (loader, 'batch_sampler', 'batch_size')
        return own if self._has(*own) else (loader, 'batch_size')

    def _batch(self, loader: str) -> int:
        path = self._batch_path(loader)
        sizes = self._get(*path)
        if isinstance(sizes, (list, tuple)) and sizes:
            return max(self._count((*path, index), None) for index in range(len(sizes)))
        return self._count(path, 1)

    def _sizes_per_dataset(self, largest: int | None = None) -> list[int]:
        """A batch size for each dataset, where the config has that, scaled to `largest`."""
        sizes = self._get(*self._batch_path(_TRAIN))
        if not isinstance(sizes, (list, tuple)):
            return []
        return [size * (largest or max(sizes)) // max(sizes) for size in sizes]

    def _samples_per_source(self, size: int) -> list[int]:
        """What a batch of `size` takes from each source that the config means to use."""
        if self._sizes_per_dataset():
            return self._sizes_per_dataset(size)
        ratios = self._get(_TRAIN, 'sampler', 'source_ratio')
        if not ratios:
            return []
        others = [int(size * ratio / sum(ratios)) for ratio in ratios[1:]]
        return [count for count, ratio in zip([size - sum(others), *others], ratios) if ratio]

    def _wrapper_paths(self) -> list[KeyPath]:
        """`optim_wrapper`, or its members when the model has several optimizers."""
        wrapper = self._get('optim_wrapper')
        if not isinstance(wrapper, dict) or 'optimizer' in wrapper:
            return [('optim_wrapper',)]
        members: list[KeyPath] = [
            ('optim_wrapper', name)
            for name in wrapper
            if self._has('optim_wrapper', name, 'optimizer')
        ]
        return members or [('optim_wrapper',)]

    def _optimizer_paths(self) -> list[KeyPath]:
        return [(*wrapper, 'optimizer') for wrapper in self._wrapper_paths()]

    def _wrapper_type(self, wrapper: KeyPath) -> str:
        return type_name(self._get(*wrapper)) or 'OptimWrapper'

    def _amp_dtype(self, wrapper: KeyPath) -> str | None:
        kind = self._wrapper_type(wrapper)
        apex = kind == 'ApexOptimWrapper' and self._get(*wrapper, 'opt_level') != 'O0'
        if not (apex or kind.endswith('AmpOptimWrapper')):
            return None
        return 'bfloat16' if 'bfloat16' in repr(self._get(*wrapper, 'dtype')) else 'float16'


def _with_flip(pipeline: Sequence[Tree]) -> list[Tree]:
    """Each image and its mirror, as the test scripts make them where a config is silent."""
    *steps, pack = pipeline
    if 'meta_keys' in pack:
        pack = {**pack, 'meta_keys': (*pack['meta_keys'], 'flip', 'flip_direction')}
    flips = [{'type': 'RandomFlip', 'prob': prob} for prob in (1.0, 0.0)]
    return [*steps, {'type': 'TestTimeAug', 'transforms': [flips, [pack]]}]
