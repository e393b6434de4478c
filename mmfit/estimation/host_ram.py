"""Host RAM: what the ranks, their datasets and their loader workers hold on one machine.

The constants for loaders are fitted to tools/benchmarks/host_memory.py. Those for CUDA and
for evaluation are allowances.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from mmfit.config import Dialect, dialect_for
from mmfit.core.job import DataFacts, LoadedConfig, Phase, Settings, Target
from mmfit.core.results import HostEstimate
from mmfit.core.tree import lookup, type_name, walk
from mmfit.core.units import MIB, format_mib
from mmfit.estimation.eval_hook import EvalHook, read_eval_hook

GPUS_PER_MACHINE = 8

_PROCESS_MIB = 350  # Python, torch and the packages
_FORKED_WORKER_MIB = 14
_SPAWNED_WORKER_MIB = 180  # imports everything again
_SCRATCH_BYTES_PER_PIXEL = 12  # copies of one decoded file on its way through the pipeline
_MOSAIC_SCRATCH_SAMPLES = 48  # a canvas of four images, warped and blended as floats
_CUDA_MIB, _EAGER_CUDA_MIB = 1500, 2500  # before 1.13 torch loads every kernel at the start

# Annotations as Python objects, and as the one byte array that mmengine packs them into.
# Packing frees the objects, but the allocator returns only part of their memory.
_OBJECTS_PER_JSON_BYTE, _OBJECT_BYTES_PER_IMAGE = 6.0, 600
_PACKED_PER_JSON_BYTE, _PACKED_BYTES_PER_IMAGE = 5.0, 150
_PACKING_PER_JSON_BYTE = 8.5
_READ_PAGES = 0.8  # the share of an unpacked dataset's pages that any sample touches
_MASK_BYTES_PER_PIXEL = 8  # int64
_DEFAULT_CACHE = {'CachedMosaic': 40, 'CachedMixUp': 20}

# Not `workers` or `batches`: the largest file and the worst sample size them, however rare.
_CERTAIN_PARTS = ('processes', 'annotations')
_LARGEST_OVERESTIMATE = 0.3  # over the runs in docs/accuracy.md


@dataclass(frozen=True)
class _Loader:
    """MiB that one rank holds for one loader."""

    dataset: float
    loading: float  # the peak while the dataset is being built
    copies: float  # of the dataset, in the workers
    workers: float
    batches: float


def estimate_host(
    config: LoadedConfig,
    settings: Settings,
    target: Target,
    train: DataFacts | None,
    val: DataFacts | None,
    train_sample_bytes: int,
    val_sample_bytes: int,
    parameter_bytes: int,
    modules: Sequence[Path] = (),
) -> HostEstimate:
    """For one machine, late in an epoch, with the prefetch queues full.

    `modules` are the folders of the packages that train.
    """
    dialect = dialect_for(config)
    ranks = min(target.gpus, GPUS_PER_MACHINE)
    loaders = (
        [_loader(dialect, settings, target, 'train', train, train_sample_bytes)] if train else []
    )
    if val is not None and settings.val_batch:
        loaders.append(_loader(dialect, settings, target, 'val', val, val_sample_bytes))
    # A training loader that counts iterations is never finished, so it stays full in validation.
    endless = dialect.by_iteration()
    lasting = loaders
    if not (endless or settings.persistent_workers):
        lasting = [max(loaders, key=lambda each: each.copies + each.workers + each.batches)]
    queued = [each.batches for each in lasting]
    batches = sum(queued) if endless else max(queued)
    eager = target.loads_every_kernel
    running = {
        'annotations': sum(each.dataset for each in loaders) + sum(it.copies for it in lasting),
        'workers': sum(each.workers for each in lasting),
        'batches': batches,
    }
    running['annotations'] += max(0, loaders[0].loading - sum(running.values()))
    per_rank = {
        'processes': _PROCESS_MIB,
        'cuda': _EAGER_CUDA_MIB if eager else _CUDA_MIB,
        'model': 2 * parameter_bytes / MIB,  # as it is built, and a checkpoint to load into it
        **running,
        'pinned': batches / 2 if dialect.pins_batches() else 0,  # rounded up to powers of two
    }
    breakdown = {part: round(ranks * mib) for part, mib in per_rank.items()}
    per_image = dialect.package.task.evaluation_bytes_per_image
    breakdown['evaluation'] = round(per_image * (val.images or 0) / MIB) if val else 0
    least = sum(breakdown[part] for part in _CERTAIN_PARTS) / (1 + _LARGEST_OVERESTIMATE)

    assumptions = [
        f'Host RAM is for {ranks} rank{"s" * (ranks > 1)} on one machine, and allows '
        f'{format_mib(per_rank["cuda"])} a rank for CUDA.'
    ]
    if any(facts.images is None for facts in filter(None, [train or val])):
        assumptions.append("Host RAM leaves out the annotations, as the dataset's size is unknown.")
    hook = read_eval_hook(config.package, modules) if dialect.package.keeps_predictions else None
    if val and hook and dialect.keeps_predictions(hook.sparing_options):
        pixels = val.mean_pixels or max(width * height for width, height in val.image_sizes)
        masks = round(_MASK_BYTES_PER_PIXEL * pixels * (val.images or 0) / MIB)
        breakdown['evaluation'] += masks
        if hook.keeps_last:
            breakdown['last_evaluation'] = masks
        least += masks if val.mean_pixels else 0
        assumptions.append(_describe_masks(val, hook))
    return HostEstimate(sum(breakdown.values()), breakdown, tuple(assumptions), round(least))


def _describe_masks(val: DataFacts, hook: EvalHook) -> str:
    text = 'Validation keeps every predicted mask in host RAM'
    if not val.images:
        text += ', which is left out, as their number is unknown'
    elif not val.mean_pixels:
        text += ', each taken to be as large as the largest'
    if hook.sparing_options:
        return f'{text}; evaluation.{hook.sparing_options[0]}=True stops it.'
    return f'{text}; its hook has no pre_eval, so setting that changes nothing.'


def _loader(
    dialect: Dialect,
    settings: Settings,
    target: Target,
    phase: Phase,
    facts: DataFacts,
    sample_bytes: int,
) -> _Loader:
    training = phase == 'train'
    workers = settings.train_workers if training else settings.val_workers
    batch = sample_bytes * (settings.train_batch if training else settings.val_batch or 0)
    node = lookup(dialect.tree, *dialect.dataset_root(phase))
    json_bytes, images = facts.annotation_bytes or 0, facts.images or 0
    as_objects = _OBJECTS_PER_JSON_BYTE * json_bytes + _OBJECT_BYTES_PER_IMAGE * images
    packed = dialect.packs_annotations(phase)
    if packed:
        dataset = _PACKED_PER_JSON_BYTE * json_bytes + _PACKED_BYTES_PER_IMAGE * images
        loading = _PACKING_PER_JSON_BYTE * json_bytes + _OBJECT_BYTES_PER_IMAGE * images
    else:
        dataset = loading = as_objects

    spawned = dialect.start_method(target.gpus) in ('spawn', 'forkserver')
    if spawned:
        copied = 1.0
    elif packed or not workers:
        copied = 0.0
    else:
        # Reading a Python object writes its reference count, so a forked worker copies each page
        # that holds a sample of its share. One that outlives the epoch goes on to copy more.
        shares = workers * target.gpus
        touches = dialect.package.task.samples_per_page / shares
        copied = _READ_PAGES if settings.persistent_workers else 1 - math.exp(-touches)

    pixels = max(width * height for width, height in facts.image_sizes)
    cached = sum(
        part.get('max_cached_images', _DEFAULT_CACHE.get(type_name(part), 0))
        for _, part in walk(node)
    )
    # Behind a slower GPU the queues are full, so not every worker is building a batch.
    at_work = batch / 2 + pixels * (_SCRATCH_BYTES_PER_PIXEL + 3 * cached)
    if any('Mosaic' in type_name(part) for _, part in walk(node)):
        at_work += _MOSAIC_SCRATCH_SAMPLES * sample_bytes
    process_mib = _SPAWNED_WORKER_MIB if spawned else _FORKED_WORKER_MIB
    return _Loader(
        dataset=dataset / MIB,
        loading=loading / MIB,
        copies=workers * copied * dataset / MIB,
        workers=workers * process_mib + max(workers, 1) * at_work / MIB,
        batches=(workers * settings.prefetch_factor + 1) * batch / MIB,
    )
