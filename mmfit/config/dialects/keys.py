"""Every key that each generation's runner reads, and what the estimate makes of it.

A key is modelled, harmless (it cannot raise the peak) or unmodelled. The last kind is named in a
warning, and so is any key or type that these tables lack. The exception is the top level, where
an unlisted name is the user's own variable. Names are separated by spaces.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterator, Mapping

from mmfit.core.job import Phase
from mmfit.core.tree import KeyPath, Tree, type_name


@dataclass(frozen=True)
class Keys:
    """The keys of one part of a config, such as a loop."""

    modelled: str = ''
    harmless: str = ''
    unmodelled: str = ''
    types: str = ''  # the classes that take these keys

    def unmodelled_in(self, path: KeyPath, node: Tree) -> Iterator[tuple[KeyPath, str]]:
        """The path and name of each key that is in force, or else of an unfamiliar type."""
        if type_name(node) not in ('', *self.types.split()):
            yield (*path, 'type'), type_name(node)
            return
        known = f'type _scope_ _delete_ {self.modelled} {self.harmless}'.split()
        for key, value in node.items():
            off = value is None or (key in self.unmodelled.split() and not value)
            if key not in known and not off:
                yield (*path, key), str(key)


@dataclass(frozen=True)
class Vocabulary:
    title: str
    signs: str  # top-level keys that tell this generation from the other
    foreign: Mapping[str, str]  # a key of the other generation, and what to use instead
    never_variables: str  # top-level keys that lint does not take for helper variables
    traced: Mapping[str, str]  # by phase, the top-level keys that the worker is sent
    runner: Keys  # the other top-level keys
    parts: Mapping[str, Keys]  # by dotted path
    modelled_hooks: Keys
    harmless_hooks: str  # whatever their arguments

    @property
    def known_hooks(self) -> list[str]:
        return f'{self.modelled_hooks.types} {self.harmless_hooks}'.split()


OPTIMIZER_KEYS = ('optimizer', 'optim_wrapper')
_OF_BOTH = 'model custom_hooks custom_imports load_from work_dir log_level auto_scale_lr '
_LOADER_ARGUMENTS = 'shuffle timeout generator worker_init_fn pin_memory_device in_order '
LOADER_PROCESSES = 'num_workers persistent_workers prefetch_factor pin_memory '
_HOOKS_OF_BOTH = (
    'MMFitHook CheckpointHook IterTimerHook DistSamplerSeedHook EmptyCacheHook ProfilerHook '
    'SyncBuffersHook SyncNormHook NumClassCheckHook ClassNumCheckHook CheckInvalidLossHook '
    'MemoryProfilerHook PreciseBNHook '
)

_ENGINE_LOADER = Keys(
    LOADER_PROCESSES + 'dataset batch_size sampler batch_sampler collate_fn drop_last',
    _LOADER_ARGUMENTS + 'num_batch_per_epoch disable_subprocess_warning',
    'multiprocessing_context',
)
_ENGINE_MODEL = (
    'model data_preprocessor preprocess_cfg default_scope custom_imports activation_checkpointing '
)
OPTIM_WRAPPER = Keys(
    'optimizer constructor paramwise_cfg accumulative_counts clip_grad dtype',
    'loss_scale',
    'use_fsdp',
    types='OptimWrapper AmpOptimWrapper',
)
FSDP_PARTS: dict[KeyPath, Keys] = {
    ('strategy',): Keys(
        'model_wrapper recomputed',
        'state_dict_cfg skip_init_weights',
        types='FSDPStrategy RecipeFSDPStrategy',
    ),
    ('strategy', 'model_wrapper'): Keys(
        'auto_wrap_policy',
        'use_orig_params limit_all_gathers sync_module_states',
        types='MMFullyShardedDataParallel',
    ),
}
ENGINE = Vocabulary(
    'mmengine',
    signs='train_dataloader val_dataloader optim_wrapper param_scheduler default_scope '
    'default_hooks env_cfg val_evaluator val_cfg',
    foreign={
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
    },
    never_variables=_OF_BOTH
    + 'train_dataloader val_dataloader test_dataloader train_cfg val_cfg test_cfg optim_wrapper '
    'param_scheduler val_evaluator test_evaluator default_hooks data_preprocessor resume env_cfg '
    'launcher log_processor visualizer default_scope randomness tta_model tta_pipeline',
    traced={
        'train': _ENGINE_MODEL + 'train_dataloader optim_wrapper custom_hooks',
        'val': _ENGINE_MODEL + 'val_dataloader custom_hooks',
    },
    runner=Keys(
        'train_cfg val_cfg default_hooks env_cfg model_wrapper_cfg',
        # SyncBN saves what BN saves, and a checkpoint is let go before the first step.
        'sync_bn load_from resume find_unused_parameters auto_scale_lr param_scheduler launcher '
        'randomness val_evaluator test_dataloader test_cfg test_evaluator work_dir visualizer '
        'experiment_name log_level log_processor init_weights_for_test_or_val',
        'efficient_conv_bn_eval compile strategy runner_type',
    ),
    parts={
        'train_dataloader': _ENGINE_LOADER,
        'val_dataloader': _ENGINE_LOADER,
        'train_dataloader.batch_sampler': Keys(
            'batch_size drop_last',
            'num_datasets',
            types='BatchSampler AspectRatioBatchSampler TrackAspectRatioBatchSampler '
            'MultiDataAspectRatioBatchSampler',
        ),
        'model_wrapper_cfg': Keys(
            'gradient_as_bucket_view',
            # The buckets add up to the gradients, however large each is.
            harmless='bucket_cap_mb find_unused_parameters broadcast_buffers static_graph dim '
            'detect_anomalous_params device_ids output_device process_group check_reduction',
            unmodelled='mixed_precision delay_all_reduce_named_params '
            'param_to_hook_all_reduce device_mesh',
            types='MMDistributedDataParallel MMSeparateDistributedDataParallel '
            'DistributedDataParallel',
        ),
        'train_cfg': Keys(
            'by_epoch max_epochs max_iters',
            'val_begin val_interval dynamic_intervals',
            types='EpochBasedTrainLoop IterBasedTrainLoop',
        ),
        'val_cfg': Keys('fp16', types='ValLoop TeacherStudentValLoop TestLoop'),
        'env_cfg': Keys('mp_cfg', 'cudnn_benchmark dist_cfg resource_limit'),
    },
    modelled_hooks=Keys(
        'switch_pipeline schedule skip_type_keys max_edge new_train_dataset new_train_pipeline '
        'epoch_attributes',
        'priority ema_type momentum gamma interval update_buffers strict_load begin_iter '
        'begin_epoch evaluate_on_ema evaluate_on_origin switch_epoch num_last_epochs',
        'device',
        types='EMAHook PipelineSwitchHook SwitchRecipeHook YOLOXModeSwitchHook SetEpochInfoHook '
        'ValCapHook YOLOXPoseModeSwitchHook RTMOModeSwitchHook',
    ),
    harmless_hooks=_HOOKS_OF_BOTH
    + 'LoggerHook RuntimeInfoHook ParamSchedulerHook EarlyStoppingHook FastStopTrainingHook '
    'PrepareTTAHook VisualizationHook NaiveVisualizationHook DetVisualizationHook '
    'SegVisualizationHook TrackVisualizationHook GroundingVisualizationHook MeanTeacherHook '
    'DenseCLHook SimSiamHook SwAVHook SetAdaptiveMarginsHook WarmupParamHook '
    'YOLOv5ParamSchedulerHook PPYOLOEParamSchedulerHook '
    'PoseVisualizationHook BadCaseAnalysisHook ZeroCheckpointHook',
)

_MMCV1_LOADER = Keys(
    LOADER_PROCESSES + 'samples_per_gpu workers_per_gpu drop_last class_aware_sampler',
    _LOADER_ARGUMENTS + 'seed round_up sampler_cfg dist runner_type',
    'multiprocessing_context num_gpus',
)
_MMCV1_MODEL = 'model train_cfg test_cfg custom_imports data '
_OPTIMIZER_HOOK = Keys(
    'grad_clip cumulative_iters update_interval use_fp16',
    'loss_scale coalesce bucket_size_mb distributed detect_anomalous_params',
    types='OptimizerHook DistOptimizerHook Fp16OptimizerHook GradientCumulativeOptimizerHook '
    'GradientCumulativeFp16OptimizerHook',
)
MMCV1 = Vocabulary(
    'mmcv 1.x',
    signs='data optimizer_config lr_config runner total_epochs total_iters checkpoint_config '
    'log_config evaluation workflow',
    foreign={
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
    },
    never_variables=_OF_BOTH
    + 'data optimizer optimizer_config lr_config momentum_config runner evaluation workflow fp16 '
    'checkpoint_config log_config resume_from dist_params',
    traced={'train': _MMCV1_MODEL + 'optimizer custom_hooks', 'val': _MMCV1_MODEL},
    runner=Keys(
        'optimizer_config fp16 runner evaluation workflow mp_start_method model_wrapper',
        'load_from resume_from auto_resume find_unused_parameters auto_scale_lr lr_config seed '
        'momentum_config total_epochs total_iters checkpoint_config log_config log_level work_dir '
        'dist_params cudnn_benchmark sampler device gpu_ids ipu_replicas opencv_num_threads '
        'omp_num_threads mkl_num_threads',
    ),
    parts={
        'data': Keys(
            f'{_MMCV1_LOADER.modelled} imgs_per_gpu train val train_dataloader val_dataloader '
            'sampler',
            f'{_MMCV1_LOADER.harmless} test test_dataloader',
            _MMCV1_LOADER.unmodelled,
        ),
        'data.train_dataloader': _MMCV1_LOADER,
        'data.val_dataloader': _MMCV1_LOADER,
        'optimizer_config': _OPTIMIZER_HOOK,
        'fp16': _OPTIMIZER_HOOK,
        'runner': Keys(
            harmless='max_epochs max_iters meta', types='EpochBasedRunner IterBasedRunner'
        ),
        'evaluation': Keys(
            'pre_eval',
            'start interval dynamic_intervals by_epoch save_best rule greater_keys less_keys '
            'out_dir file_client_args broadcast_bn_buffer tmpdir efficient_test metric classwise '
            'metric_options metric_items jsonfile_prefix proposal_nums iou_thr iou_thrs',
            'gpu_collect test_fn',
        ),
    },
    modelled_hooks=Keys(
        'skip_type_keys',
        'priority momentum interval warm_up total_iter skip_buffers resume_from num_last_epochs',
        types='EMAHook ExpMomentumEMAHook LinearMomentumEMAHook YOLOXModeSwitchHook '
        'SetEpochInfoHook',
    ),
    harmless_hooks=_HOOKS_OF_BOTH
    + 'TextLoggerHook TensorboardLoggerHook WandbLoggerHook MlflowLoggerHook NeptuneLoggerHook '
    'DvcliveLoggerHook SegmindLoggerHook ClearMLLoggerHook PaviLoggerHook MMClsWandbHook '
    'MMDetWandbHook MMSegWandbHook LoggerHook',
)
_OF_THE_STEP = ('activations', 'backward', 'workspace')
_OF_THE_WEIGHTS = ('parameters', 'gradients', 'optimizer', 'ddp', 'ema')
# By a pattern for `path.to.key` or `path.to.type=Name`: the MiB that it can add on the GPU, and the
# categories that it can shrink. The first match counts, and with none nothing bounds it.
_EFFECTS: dict[str, tuple[int | None, tuple[str, ...]]] = {
    r'efficient_conv_bn_eval': (0, _OF_THE_STEP),
    r'.*_hooks\.\w+\.device': (0, ('ema',)),
    # A validation entry of a workflow takes training's batches, without gradients.
    r'workflow|.*\.multiprocessing_context|env_cfg\..*': (0, ()),
    r'evaluation\.(?!gpu_collect$|test_fn$|type=).*': (0, ()),  # the dataset's, on the host
    r'runner\.type=(Epoch|Iter)BasedRunnerAmp': (0, ()),  # it only adds apex's state to checkpoints
    r'compile|optim_wrapper\.(.*\.)?type=Apex.*': (None, _OF_THE_STEP),
    r'strategy.*|.*(Sharded|DeepSpeed|Colossal).*|.*\.(use_fsdp|mixed_precision|device_mesh)': (
        None,
        (*_OF_THE_WEIGHTS, *_OF_THE_STEP),
    ),
}
_RUN_LENGTHS = (('train_cfg', 'max_iters'), ('runner', 'max_iters'), ('total_iters',))


def effect_of(path: KeyPath, name: str) -> tuple[int | None, tuple[str, ...]]:
    """What an unmodelled key can add and spare. A feature has a name and no path."""
    key = spelled(path, name) if path else name
    return next((_EFFECTS[each] for each in _EFFECTS if re.fullmatch(each, key)), (None, ()))


def spelled(path: KeyPath, name: str) -> str:
    """An unmodelled key or type as --cfg-options would write it."""
    return '.'.join(map(str, path)) + (f'={name}' if path[-1] == 'type' else '')


def recipe_role(path: KeyPath) -> str:
    """What a key of either generation decides: 'lr', 'accumulation', 'length', 'batch' or ''."""
    top, key = path[0], path[-1]
    if top in OPTIMIZER_KEYS and key == 'lr' and 'paramwise_cfg' not in path:
        return 'lr'
    if key in ('accumulative_counts', 'cumulative_iters', 'update_interval'):
        return 'accumulation'
    if path in _RUN_LENGTHS:
        return 'length'
    in_loader = top == 'train_dataloader' or path[:-1] in (('data',), ('data', 'train_dataloader'))
    is_batch = key in ('batch_size', 'samples_per_gpu', 'imgs_per_gpu') and 'dataset' not in path
    return 'batch' if in_loader and is_batch else ''


def names_files(key: str | int) -> bool:
    """Whether a dataset's key of either generation says where its files are."""
    return key in ('data_root', 'ann_file', 'data_prefix', 'img_prefix', 'img_dir', 'split')


def phase_of_dataset_files(path: KeyPath) -> Phase | None:
    """The phase whose files this key names, if any."""
    in_loader = path[:2] in (('train_dataloader', 'dataset'), ('val_dataloader', 'dataset'))
    in_dataset = in_loader or path[:2] in (('data', 'train'), ('data', 'val'))
    is_whole = path[-1] in ('train', 'val', 'dataset', 'datasets')  # a list, or a computed one
    if not (in_dataset and (is_whole or any(map(names_files, path)))):
        return None
    return 'train' if {'train', 'train_dataloader'} & set(path[:2]) else 'val'
