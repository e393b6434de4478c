"""Host RAM: what the ranks, their datasets and their loader workers hold on one machine."""

from __future__ import annotations

from dataclasses import dataclass

from mmfit.job import DataFacts, LoadedConfig, Settings, Target
from mmfit.results import HostEstimate

MIB = 2**20
GPUS_PER_MACHINE = 8
PROCESS_MIB = 500
CUDA_MIB = 1500
WORKER_MIB = 60


@dataclass(frozen=True)
class _Loader:
    workers: int
    batch_mib: float
    facts: DataFacts


def estimate_host(
    config: LoadedConfig,
    settings: Settings,
    target: Target,
    train: DataFacts,
    val: DataFacts | None,
    train_sample_bytes: int,
    val_sample_bytes: int,
    parameter_bytes: int,
) -> HostEstimate:
    ranks = min(target.gpus, GPUS_PER_MACHINE)
    loaders = [
        _Loader(settings.train_workers, settings.train_batch * train_sample_bytes / MIB, train)
    ]
    if val is not None and settings.val_batch:
        batch_mib = settings.val_batch * val_sample_bytes / MIB
        loaders.append(_Loader(settings.val_workers, batch_mib, val))
    per_rank = {
        'processes': PROCESS_MIB + parameter_bytes / MIB,
        'cuda': CUDA_MIB,
        'annotations': sum(5 * (each.facts.annotation_bytes or 0) / MIB for each in loaders),
        'workers': sum(each.workers * (WORKER_MIB + each.batch_mib) for each in loaders),
        'batches': sum(
            (each.workers * settings.prefetch_factor + 1) * each.batch_mib for each in loaders
        ),
    }
    breakdown = {part: round(ranks * mib) for part, mib in per_rank.items()}
    return HostEstimate(sum(breakdown.values()), breakdown)
