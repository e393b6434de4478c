"""Completes the workload with a log's clues, where neither the user nor the disk knows better."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

from mmfit.arguments import make_workload
from mmfit.config import dialect_for
from mmfit.config.run_length import epoch_samples
from mmfit.core.errors import MMFitError
from mmfit.core.job import PHASE_NAMES, LoadedConfig, Phase, Workload
from mmfit.data.locations import find_sources
from mmfit.data.recorded import as_record
from mmfit.data.survey import Survey
from mmfit.diagnose.clues import Clues
from mmfit.estimation.estimator import Estimator
from mmfit.packages import NAMES, package_of


def with_clues(
    estimator: Estimator, config: LoadedConfig, clues: Clues, gpus: int
) -> tuple[Workload, list[str]]:
    """The workload, and what was taken from the log, in words. `gpus` is the log's own count."""
    workload = estimator.workload
    taken: list[str] = []
    dialect = dialect_for(config)
    settings = dialect.settings()
    batches: dict[Phase, int | None] = {'train': settings.train_batch, 'val': settings.val_batch}
    phases = [phase for phase in batches if dialect.dataset_path(phase)]
    if config.package not in NAMES or not phases:
        return workload, taken
    facts = {phase: estimator.data(config, phase) for phase in phases}
    for phase in phases:
        images = clues.images(phase, (batches[phase] or 1) * gpus)
        sources = find_sources(config, phase)
        if images and facts[phase].images is None and len(sources) == 1:
            images //= max(1, epoch_samples(config, 1)) if phase == 'train' else 1
            record = as_record(config, phase, sources[0], Survey(images=images))
            workload = replace(workload, recorded=(*workload.recorded, record))
            taken.append(f'about {images} {PHASE_NAMES[phase]} images')

    pixels = min(max(map(math.prod, each.image_sizes)) for each in facts.values())
    with suppress(MMFitError):  # beyond what the options would accept
        if workload.image_size is None and math.prod(clues.size) > pixels:
            workload = replace(workload, image_size=make_workload(clues.size).image_size)
            taken.append('a file of {}x{}'.format(*clues.size))
    counts = package_of(config).task.counts_objects
    with suppress(MMFitError):
        if counts and workload.objects is None and clues.objects > facts[phases[0]].objects:
            workload = replace(workload, objects=make_workload(objects=clues.objects).objects)
            taken.append(f'an image with {clues.objects} objects')
    return workload, taken
