"""What a package's record holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, Mapping

from mmfit.core.job import Generation
from mmfit.packages.batch_losses import BatchLosses
from mmfit.packages.scaled_loss import ScaledLoss
from mmfit.packages.testing import Testing
from mmfit.tasks.base import Task


@dataclass(frozen=True, eq=False)
class Package:
    name: str  # as it is imported
    generation: Generation
    task: Task
    pin: str  # the release that mmfit installs where the user has no copy
    helper_pins: tuple[str, ...] = ()  # pure libraries that are installed with it
    other_names: tuple[str, ...] = ()  # before or after a renaming
    # What importing it needs: modules that only the worker's Python can provide, with the name to
    # install each by, and pure ones that the pinned stack has.
    compiled_needs: Mapping[str, str] = field(default_factory=dict)
    pure_needs: tuple[str, ...] = ()
    # For configs that name no scope: what a training pipeline packs, and a model's type or parts.
    pipeline_signs: tuple[str, ...] = ()
    model_signs: tuple[str, ...] = ()
    # Where the signs of several match, as a detector's semantic maps do, the lowest rank wins.
    pipeline_rank: int = 9
    model_rank: int = 9
    train_script: str = 'tools/train.py'
    distributed_script: str = 'tools/dist_train.sh'
    takes_runner_type: bool = True  # mmengine: the script builds the runner that a config names
    testing: Testing = Testing()
    usual_gpus: int | None = None  # of the stock configs whose names give no count
    # Where some heads' losses are not means: every head of the package, by its type.
    head_losses: Mapping[str, ScaledLoss] = field(default_factory=dict)
    batch_losses: BatchLosses = BatchLosses()
    decay_batch_key: str = ''  # of the optimizer; times the GPU count, it scales the weight decay

    # What the train script assumes where the config is silent.
    preprocessor_key: str = ''  # at the top level, for a model that names no data_preprocessor
    pins_memory: bool = False
    persistent_workers: bool = False
    stacks_batches: bool = False  # collates into plain tensors, which alone mmcv 1.x can pin

    # mmcv 1.x leaves the rest to each package's own script.
    builder: str = ''  # the function in `<name>.models` that builds the model
    outer_model_cfgs: bool = True  # it takes train_cfg and test_cfg from the top level too
    annotation_key: str = 'ann_file'
    image_folder_key: str = 'data_prefix'
    default_batch: int | None = None
    last_batch: Literal['short', 'dropped', 'filled'] = 'short'  # of an epoch
    counts_iterations: bool = False  # rather than epochs, where the config has no `runner`
    # The dataset and `data` can overrule a loader's own settings, and only some reach the loader.
    overrules_loaders: bool = False
    validates_in_batches: bool = False  # of the training size, unless told otherwise
    rescales_results: bool = False  # validation must ask for results at the file's size
    trains_top_level_fp16: bool = True
    auto_resumes: bool = True
    finds_unused_parameters: bool = False  # under DDP, unless the config says otherwise
    auto_scales_lr: bool = False
    reverts_sync_bn: bool = False  # to plain BatchNorm, where there is no launcher
    expands_variables: bool = False  # ${key} in values, model_wrapper and MMDET_DATASETS
    spawns_under_ddp: bool = False  # loader workers, which otherwise are forked
    keeps_predictions: bool = False  # every validation mask in host RAM, without pre_eval
