"""What a log shows of the job's settings, so that no advice repeats what was done already."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from mmfit.config import dialect_for
from mmfit.config.detect import detect
from mmfit.config.optimizers import is_zero
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Tree, type_name, walk
from mmfit.diagnose.logged_job import Machine
from mmfit.diagnose.scan import Scan
from mmfit.diagnose.stream import decode
from mmfit.packages import PACKAGES

_BATCH = re.compile(
    r'(?:\b(?:per_device_)?(?:train_)?batch[_-]size|\b(?:samples|imgs)_per_gpu)'
    r"""['"]?[=: ]+(\d{1,6})\b"""
)
_MASK_KEEPERS = {package.name for package in PACKAGES if package.keeps_predictions}
_PRE_EVAL_FROM = (0, 17)  # "progressive evaluation" in mmseg's changelog, #709


@dataclass(frozen=True)
class Tried:
    """The defaults leave every remedy open."""

    openmmlab: bool = False
    torch: tuple[int, int] | None = None
    gpus: int | None = None
    batch: int | None = None
    val_batch: int | None = None
    workers: int | None = None
    amp: bool = False
    checkpointing: bool = False
    assigns_on_cpu: bool = False
    lean_optimizer: bool = False
    sharded: bool = False
    bucket_view: bool = False
    may_slide: bool = True
    may_keep_masks: bool = True  # of every validation image, in host RAM
    has_pre_eval: bool = True


def read_tried(scan: Scan, machine: Machine | None = None, tree: Tree | None = None) -> Tried:
    machine = machine or Machine()
    text = decode(scan.config) + decode(scan.tail)
    release = machine.releases[-1].numbers if machine.releases else None
    may_keep_masks = not scan.packages or bool(scan.packages & _MASK_KEEPERS)
    tried = Tried(
        openmmlab=scan.openmmlab,
        torch=machine.torch,
        gpus=machine.gpus,
        # Without a config it is not known which batch is which.
        batch=1 if set(_BATCH.findall(text)) == {'1'} and 'val_dataloader' not in text else None,
        amp=bool(re.search(r'(amp_optimizer_wrapper|grad_scaler)\.py", line', text)),
        checkpointing=bool(re.search(r'torch[/\\]utils[/\\]checkpoint\.py", line', text)),
        lean_optimizer='in _single_tensor_' in text,
        may_keep_masks=may_keep_masks and 'mmengine' not in text,
        has_pre_eval=release is None or release >= _PRE_EVAL_FROM,
    )
    # The config is anybody's, and need not have the shape that the frameworks ask for.
    with suppress(MMFitError, TypeError, AttributeError, ValueError, LookupError):
        return _with_config(tried, LoadedConfig(tree, *detect(tree))) if tree else tried
    return tried


def _with_config(tried: Tried, config: LoadedConfig) -> Tried:
    dialect = dialect_for(config)
    settings, optimizers = dialect.settings(), dialect.optimizers().values()
    parts = [node for key in ('model', 'train_cfg', 'test_cfg') for node in _nodes(config, key)]
    assigners = [part for part in parts if type_name(part).endswith('MaxIoUAssigner')]
    return replace(
        tried,
        batch=settings.train_batch,
        val_batch=settings.val_batch,
        workers=max(settings.train_workers, settings.val_workers),
        amp=bool(settings.amp),
        checkpointing=any(part.get('with_cp') for part in parts),
        assigns_on_cpu=min((it.get('gpu_assign_thr', 0) for it in assigners), default=0) > 0,
        lean_optimizer=any(it.get('fused') or it.get('foreach') is False for it in optimizers),
        sharded=any(map(is_zero, optimizers)),
        bucket_view=settings.bucket_view,
        may_slide=any(part.get('mode') == 'whole' for part in parts),
        may_keep_masks=dialect.keeps_predictions(
            ('pre_eval',) * tried.has_pre_eval + ('efficient_test',)
        ),
    )


def _nodes(config: LoadedConfig, key: str) -> list[Tree]:
    return [node for _, node in walk(config.tree.get(key))]
