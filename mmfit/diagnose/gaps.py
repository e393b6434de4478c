"""Says what would explain a wide gap between the logged and the estimated memory."""

from __future__ import annotations

from typing import Iterator, Sequence

from mmfit.config import dialect_for
from mmfit.core.job import PHASE_NAMES, LoadedConfig, Phase
from mmfit.core.results import Estimate
from mmfit.core.units import format_mib
from mmfit.diagnose.diagnosis import Comparison
from mmfit.diagnose.logged_job import Release
from mmfit.estimation.estimator import Estimator
from mmfit.packages import package_of

_WIDE_RATIO, _WIDE_MIB = 1.3, 256


def explain_gaps(
    rows: Sequence[Comparison],
    estimate: Estimate,
    estimator: Estimator,
    config: LoadedConfig,
    releases: Sequence[Release],
) -> Iterator[str]:
    logged = {row.phase: row.logged_mib for row in rows}
    for phase, estimated in estimate.phases.items():
        mib = logged.get(phase)
        low, high = sorted((mib or 0, estimated.allocated_mib))
        if not mib or high < max(_WIDE_RATIO * low, low + _WIDE_MIB):
            continue
        is_higher = mib == high
        reasons = [
            *(_adding(estimate, config, phase) if is_higher else ()),
            *_data(estimator, config, phase, is_higher),
            *_code(estimator.worker(config).model_code, releases),
        ]
        yield (
            f'In {PHASE_NAMES[phase]} the log shows {format_mib(high - low)} '
            f'{"more" if is_higher else "less"} than the estimate. That could be because '
            f'{"; or ".join(reasons)}.'
        )


def _adding(estimate: Estimate, config: LoadedConfig, phase: Phase) -> Iterator[str]:
    dialect = dialect_for(config)
    if dialect.settings().cudnn_benchmark:
        yield 'cudnn_benchmark tries algorithms in whatever memory is free'
    if config.generation == 'mmcv1' and phase == 'train' and estimate.val:
        yield 'mmcv 1.x logs the highest figure so far, validation included'
    if dialect.unknown_hooks():
        yield 'the config has hooks whose memory is not estimated'


def _data(
    estimator: Estimator, config: LoadedConfig, phase: Phase, is_higher: bool
) -> Iterator[str]:
    facts, task = estimator.data(config, phase), package_of(config).task
    if not is_higher:
        yield 'the estimate is for the worst batch, which the run may not have met'
    if facts.size_basis == 'assumed' and not task.crops_to_one_size:
        yield f'your files are {"larger" if is_higher else "smaller"} than assumed (--image-size)'
    if facts.objects_basis == 'assumed' and task.counts_objects:
        yield f'your images have {"more" if is_higher else "fewer"} objects (--objects)'


def _code(traced: str, releases: Sequence[Release]) -> Iterator[str]:
    if releases and not any(f' {each.version} ' in traced for each in releases):
        ran = ' and '.join(f'{each.name} {each.version}' for each in releases)
        yield f'the job ran {ran}, and the estimate {traced} (run this where that release is)'
    else:
        yield "the job's code differs from the traced copy (run this in its folder)"
