"""The keys of mmcv 1.x configs, which each package's train script reads a little differently."""

from __future__ import annotations

from typing import Any, Iterable, Iterator

from mmfit.config.dialects.base import Dialect, Edits
from mmfit.config.dialects.keys import MMCV1
from mmfit.config.model_wrappers import wrapper_keys
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Phase, Settings
from mmfit.core.tree import REMOVE, Edit, KeyPath, Tree, apply_edits, type_name, walk

_HOOK = 'optimizer_config'
_PLAIN = 'OptimizerHook'
_HALF = 'Fp16OptimizerHook'
_CUMULATIVE = 'GradientCumulativeOptimizerHook'
_CUMULATIVE_HALF = 'GradientCumulativeFp16OptimizerHook'
_DEFAULT_LOSS_SCALE = 512.0
_LEAST_IMAGE_SIZE = 32  # fixed in the datasets' filters
_SYNC_NORMS = {'SyncBN', 'MMSyncBN'}
_FAILS_IN_AMP = {
    'MultiScaleDeformableAttention': 'Deformable attention has no fp16 kernel in mmcv 1.x.',
    'soft_nms': 'Soft NMS has no fp16 kernel, and validation would run in fp16 too.',
}


class Mmcv1Dialect(Dialect):
    library = 'mmcv'
    caps_results = False
    inherits_from_packages = False
    lazy_imports = False
    resume_fault = 'Before mmcv 1.6.2, a resumed run divides the accumulated loss wrongly.'
    random_resizer = 'YOLOX'
    fails_in_amp = _FAILS_IN_AMP
    proposals_in_fp32 = True
    square_is_wide = False
    keys = MMCV1

    def settings(self) -> Settings:
        self._check_optimizers()
        validates = self.dataset_path('val') is not None
        half = self._is_half()
        default_batch = self.package.default_batch if self.dataset_path('train') else 1
        return Settings(
            train_batch=self._count(self._batch_path(), default_batch),
            val_batch=self._count(self._val_batch_source(), 1) if validates else None,
            accumulation=self._count(self._accumulation_path(), 1),
            amp='float16' if half else None,
            val_amp=half,
            train_workers=self._workers('train'),
            val_workers=self._workers('val') if validates else 0,
            persistent_workers=self._persistent('train'),
            prefetch_factor=self._loader_option('train', 'prefetch_factor') or 2,
            pin_memory=bool(self._loader_option('train', 'pin_memory', self.package.pins_memory)),
            grad_clip=self._get(_HOOK, 'grad_clip') or None,
            find_unused_parameters=bool(
                self._get('find_unused_parameters', default=self.package.finds_unused_parameters)
            ),
            cudnn_benchmark=bool(self._get('cudnn_benchmark')),
        )

    @staticmethod
    def dataset_root(phase: str) -> KeyPath:
        return ('data', phase)

    def loader(self, phase: str) -> Tree:
        return self._get('data', f'{phase}_dataloader') or {}

    def groups_by_aspect(self) -> bool:
        return not self.loader('train').get('class_aware_sampler')

    def hooks(self) -> list[tuple[KeyPath, Tree]]:
        return [(path, hook) for path, hook in super().hooks() if path[0] == 'custom_hooks']

    def dataset_files(self, dataset: Tree) -> list[tuple[Any, Any]]:
        # A list in either key concatenates datasets, and a single value serves them all.
        values = map(dataset.get, (self.package.annotation_key, self.package.image_folder_key))
        files, folders = (v if isinstance(v, (list, tuple)) and v else [v] for v in values)
        return [
            (files[min(index, len(files) - 1)], folders[min(index, len(folders) - 1)])
            for index in range(max(len(files), len(folders)))
        ]

    def filter_options(self, dataset: Tree) -> tuple[Any, Any, Any] | None:
        return dataset.get('filter_empty_gt', True), _LEAST_IMAGE_SIZE, dataset.get('classes')

    def start_method(self, gpus: int) -> str | None:
        spawns = self.package.spawns_under_ddp and gpus > 1
        return self._get('mp_start_method') or ('spawn' if spawns else 'fork')

    def pins_batches(self) -> bool:
        return super().pins_batches() and self.package.stacks_batches

    def keeps_predictions(self, sparing_options: Iterable[str] = ('pre_eval',)) -> bool:
        is_spared = any(self._get('evaluation', option) for option in sparing_options)
        # An interval beyond the end of the run is a common way to switch validation off.
        interval, length = self._get('evaluation', 'interval'), self._get('runner', 'max_iters')
        is_off = isinstance(interval, int) and isinstance(length, int) and interval > length
        is_off = is_off and not self._get('evaluation', 'dynamic_intervals')
        is_off = is_off and self._get('evaluation', 'start') is None
        return self.package.keeps_predictions and not (is_spared or is_off)

    def step_tree(self, phase: Phase) -> Tree:
        own = (phase, f'{phase}_dataloader', 'sampler')
        data = {key: item for key, item in self.tree['data'].items() if key in own}
        tree = {**super().step_tree(phase), **wrapper_keys(self.tree), 'data': data}
        loggers = [hook for path, hook in self.unknown_hooks() if path[0] == 'log_config']
        return {**tree, 'log_config': {'hooks': loggers}} if loggers and phase == 'train' else tree

    def _all_hooks(self) -> list[tuple[KeyPath, Tree]]:
        loggers = walk(self._get('log_config', 'hooks'), ('log_config', 'hooks'))
        return [*self.hooks(), *((path, hook) for path, hook in loggers if len(path) == 3)]

    def unmodelled(self) -> Iterator[tuple[KeyPath, str]]:
        yield from super().unmodelled()
        if len(self._get('workflow') or ()) > 1:  # each entry has a loader and workers of its own
            yield ('workflow',), 'workflow'

    def ignored_settings(self) -> Iterator[str]:
        name, settings = self.config.package, self.settings()
        if self._get('fp16') and not settings.amp:
            yield f"{name} ignores fp16 in training. Use {_HOOK}.type='{_HALF}'."
        if self._get('auto_scale_lr', 'enable') and not self.package.auto_scales_lr:
            yield f'{name} 0.x ignores auto_scale_lr. Scale optimizer.lr yourself.'
        hooks = (type_name(hook) for _, hook in self.hooks())
        second = next((kind for kind in hooks if kind.endswith(_PLAIN)), '')
        if second and self._get(_HOOK) is not None:
            yield (
                f'{second} in custom_hooks runs backward a second time, after {_HOOK}. '
                f'Make it the type of {_HOOK} instead.'
            )
        batch = settings.train_batch
        shared = self._get('data', 'samples_per_gpu', default=batch)
        if shared != batch:
            winner = Edit(self._batch_path(), batch).key
            yield f'data.samples_per_gpu={shared} does not set the batch: {winner}={batch} does.'

    def by_iteration(self) -> bool:
        if self._get('runner') is None:
            return self.package.counts_iterations
        return 'Iter' in type_name(self._get('runner'))

    def run_length(self) -> Any:
        unit = 'iters' if self.by_iteration() else 'epochs'
        return self._get('runner', f'max_{unit}') or self._get(f'total_{unit}')

    def resumes(self) -> str:
        keys = ('resume_from', 'auto_resume') if self.package.auto_resumes else ('resume_from',)
        return next((key for key in keys if self._get(key)), '')

    def batch(self, size: int) -> Edits:
        edits = [Edit(self._batch_path(), size)]
        if self._batch_path() == ('data', 'imgs_per_gpu') and self._has('data', 'samples_per_gpu'):
            edits.append(Edit(('data', 'samples_per_gpu'), size))
        return self._changed(edits)

    def batch_refusal(self, size: int) -> str:
        if 0 < size < len(self._source_ratios()):
            return 'the sampler could not draw from each of its sources'
        return super().batch_refusal(size)

    def keeps_source_mix(self, size: int) -> bool:
        ratios = self._source_ratios()
        is_whole = all(size * ratio % sum(ratios) == 0 for ratio in ratios)
        return is_whole or size == self.settings().train_batch

    def _source_ratios(self) -> list[float]:
        """Of the sampler that semi-supervised forks add."""
        found = (node.get('sample_ratio') for _, node in walk(self._get('data', 'sampler')))
        return next((list(each) for each in found if isinstance(each, (list, tuple))), [])

    def whole_batches(self) -> Edits:
        last = self.package.last_batch
        if last == 'filled' or self._loader_option('train', 'drop_last', last == 'dropped'):
            return ()
        return (Edit(('data', 'train_dataloader', 'drop_last'), True),)

    def accumulation(self, steps: int) -> Edits:
        if steps == self._get(*self._accumulation_path(), default=1):
            return ()
        if self.accumulation_refusal():
            raise MMFitError(f'Gradients cannot be accumulated: {self.accumulation_refusal()}.')
        if self._has(*self._accumulation_path()) and self._top_level_fp16() is None:
            return (Edit(self._accumulation_path(), steps),)
        edits = self._use_hook(_CUMULATIVE_HALF if self._is_half() else _CUMULATIVE)
        edits.append(Edit((_HOOK, 'cumulative_iters'), steps))
        fp16 = self._top_level_fp16()
        if fp16 is not None:
            # With `fp16` set, the train script builds its own hook and fails on any `type`.
            edits.append(Edit((_HOOK, 'loss_scale'), fp16.get('loss_scale', _DEFAULT_LOSS_SCALE)))
            edits.append(Edit(('fp16',), None))
        return self._changed(edits)

    def is_distributed(self, gpus: int) -> bool:
        # SyncBN needs a process group, which only a launcher sets up.
        kinds = {type_name(part) for _, part in walk(self._get('model'))}
        return gpus > 1 or bool(kinds & _SYNC_NORMS and not self.package.reverts_sync_bn)

    def accumulation_refusal(self, gpus: int = 1) -> str:
        return '' if self._has(*self._accumulation_path()) else self._hook_refusal()

    def amp(self, dtype: str = 'float16') -> Edits:
        if self._is_half():
            return ()
        if self.amp_refusal():
            raise MMFitError(f'AMP cannot be switched on: {self.amp_refusal()}.')
        cumulative = type_name(self._get(_HOOK)) == _CUMULATIVE
        if self.package.trains_top_level_fp16 and not self._has(_HOOK, 'type'):
            edits = [Edit((_HOOK, 'detect_anomalous_params'), REMOVE)]
            return self._changed([Edit(('fp16',), {'loss_scale': 'dynamic'}), *edits])
        edits = self._use_hook(_CUMULATIVE_HALF if cumulative else _HALF)
        return self._changed([*edits, Edit((_HOOK, 'loss_scale'), 'dynamic')])

    def amp_refusal(self) -> str:
        return '' if self._is_half() else self._hook_refusal()

    def val_batch(self, size: int, phase: Phase = 'val') -> Edits:
        if phase == 'test' and self._batches_of_test_parts():
            parts = range(len(self._batches_of_test_parts()))
            return self._changed(Edit(('data', 'test', n, 'samples_per_gpu'), size) for n in parts)
        source = self._val_batch_source(phase)
        if self.dataset_path(phase) is None or self._count(source, 1) == size:
            return ()
        if source == ('data', 'samples_per_gpu'):
            source = ('data', f'{phase}_dataloader', 'samples_per_gpu')
        return (Edit(source, size),)

    def tested(self, tta: bool) -> LoadedConfig:
        data = apply_edits(self.tree, self._tta_edits() if tta else ())['data']
        loader, batches = self.loader('test'), self._batches_of_test_parts()
        loader = {**loader, 'samples_per_gpu': max(batches)} if batches else loader
        data = {**data, 'train': None, 'val': data.get('test'), 'val_dataloader': loader}
        data.pop('train_dataloader', None)
        edits = [
            Edit(('data',), data),
            # Every test script reads `fp16`, and none a hook.
            Edit((_HOOK,), {} if self._get('fp16') is None else {'type': _HALF}),
            *(Edit((key,), None) for key in ('custom_hooks', 'log_config', 'runner', 'workflow')),
            Edit(('evaluation',), {'pre_eval': True}),
        ]
        return self.config.edited(edits)

    def tta_model(self) -> None:
        return None

    def test_arguments(self) -> list[str]:
        metric = self._get('evaluation', 'metric') or 'METRIC'
        metrics = metric if isinstance(metric, (list, tuple)) else [metric]
        return [self.package.testing.metric_flag, *map(str, metrics)]

    def workers(self, train: int | None = None, val: int | None = None) -> Edits:
        validates = self.dataset_path('val') is not None
        now = {phase: self._workers(phase) for phase in (('train', 'val')[: 1 + validates])}
        asked = {'train': train, 'val': val}
        wanted = {phase: now[phase] if asked[phase] is None else asked[phase] for phase in now}
        if wanted == now:
            return ()
        shared: KeyPath = ('data', 'workers_per_gpu')
        paths = {phase: self._loader_path(phase, 'workers_per_gpu') for phase in now}
        edits = []
        if len(set(wanted.values())) == 1 and set(paths.values()) == {shared}:
            edits.append(Edit(shared, wanted['train']))
        elif self.package.overrules_loaders and self._has(*shared):
            # The shared key beats the loaders' own, and only restating `data` removes it.
            edits.append(Edit(shared, min(count or 0 for count in wanted.values())))
            wanted = dict.fromkeys(wanted, edits[0].value)
        else:
            for phase in now:
                if wanted[phase] != now[phase]:
                    path = ('data', f'{phase}_dataloader', 'workers_per_gpu')
                    edits.append(Edit(path, wanted[phase]))
        for phase in now:
            # torch refuses both options in a loader that has no workers.
            if wanted[phase] == 0 and self._persistent(phase):
                edits.append(Edit(self._loader_path(phase, 'persistent_workers'), False))
            if wanted[phase] == 0:
                edits.append(Edit(self._loader_path(phase, 'prefetch_factor'), REMOVE))
        return self._changed({edit.path: edit for edit in edits}.values())

    def _optimizer_paths(self) -> list[KeyPath]:
        return [('optimizer',)]

    def _can_auto_scale(self) -> bool:
        return self.package.auto_scales_lr

    def _batch_path(self) -> KeyPath:
        if self.package.overrules_loaders and self._has('data', 'imgs_per_gpu'):
            return ('data', 'imgs_per_gpu')
        return self._loader_path('train', 'samples_per_gpu')

    def _batches_of_test_parts(self) -> list[int]:
        """Where `data.test` is a list, the largest of these replaces the loader's own batch."""
        parts = self._get('data', 'test')
        if not (self.package.overrules_loaders and isinstance(parts, list)):
            return []
        return [self._count(('data', 'test', n, 'samples_per_gpu'), 1) for n in range(len(parts))]

    def _tta_edits(self) -> list[Edit]:
        ratios, step = self.package.testing.tta_ratios, ('data', 'test', 'pipeline', 1)
        if not ratios:
            raise self._without_tta(
                f"{self.config.package}'s test script has no such option in this generation",
                'Put the scales and flips into data.test.pipeline, and pass --test.',
            )
        if not self._get(*step, 'transforms'):
            raise self._without_tta(
                'the second step of data.test.pipeline is not a MultiScaleFlipAug',
                'Make it one, as the test script expects, or drop --tta.',
            )
        return [Edit((*step, 'img_ratios'), list(ratios)), Edit((*step, 'flip'), True)]

    def _val_batch_source(self, phase: Phase = 'val') -> KeyPath:
        own = ('data', f'{phase}_dataloader', 'samples_per_gpu')
        if self.package.overrules_loaders and self._has('data', phase, 'samples_per_gpu'):
            return ('data', phase, 'samples_per_gpu')
        if not self.package.validates_in_batches or self._has(*own):
            return own
        return ('data', 'samples_per_gpu')

    def _loader_path(self, phase: str, option: str) -> KeyPath:
        """The key that decides a loader's option, whether or not it is set."""
        own, shared = ('data', f'{phase}_dataloader', option), ('data', option)
        if not self.package.overrules_loaders:
            return own if self._has(*own) else shared
        handed_on = ('workers_per_gpu', 'samples_per_gpu', 'persistent_workers')
        if option not in (handed_on if phase == 'train' else handed_on[:1]):
            return own
        return own if self._has(*own) and not self._has(*shared) else shared

    def _loader_option(self, phase: str, option: str, default: Any = None) -> Any:
        return self._get(*self._loader_path(phase, option), default=default)

    def _workers(self, phase: str) -> int:
        return self._count(self._loader_path(phase, 'workers_per_gpu'), 2, least=0)

    def _persistent(self, phase: str) -> bool:
        default = self.package.persistent_workers
        return bool(self._loader_option(phase, 'persistent_workers', default))

    def _accumulation_path(self) -> KeyPath:
        # The Swin forks bring a hook of their own with this key.
        forked = self._has(_HOOK, 'update_interval')
        return (_HOOK, 'update_interval' if forked else 'cumulative_iters')

    def _top_level_fp16(self) -> Any:
        return self._get('fp16') if self.package.trains_top_level_fp16 else None

    def _is_half(self) -> bool:
        by_hook = 'Fp16' in type_name(self._get(_HOOK)) or self._get(_HOOK, 'use_fp16')
        return bool(by_hook) or self._top_level_fp16() is not None

    def _hook_refusal(self) -> str:
        if not isinstance(self._get(_HOOK), dict):
            return f'{_HOOK} is not set, so the model steps its own optimizer'
        kind = type_name(self._get(_HOOK)) or _PLAIN
        if kind not in (_PLAIN, _HALF, _CUMULATIVE, _CUMULATIVE_HALF):
            return f'it would replace the custom optimizer hook {kind}'
        return ''

    def _use_hook(self, kind: str) -> list[Edit]:
        """Switch the optimizer hook, dropping the arguments that the new one does not take."""
        half = 'Fp16' in kind
        foreign = ('detect_anomalous_params',) if half else ('coalesce', 'bucket_size_mb')
        return [Edit((_HOOK, 'type'), kind), *(Edit((_HOOK, key), REMOVE) for key in foreign)]
