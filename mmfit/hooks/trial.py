"""Take real steps on the worst batches, read the peaks, and leave the run as it was."""

from __future__ import annotations

import copy
import gc
from dataclasses import dataclass
from typing import Any, Callable

import torch

from mmfit.config.native import to_native
from mmfit.core.job import PHASE_NAMES, Phase, Workload
from mmfit.data import data_facts
from mmfit.hooks import ranks
from mmfit.hooks.faults import exhausted
from mmfit.hooks.memory import CudaMemory
from mmfit.hooks.sandbox import kept_rng, sandbox
from mmfit.runtime.batches import largest_augments, worst_batches
from mmfit.runtime.steps import Steps
from mmfit.runtime.trained_model import drop_score_thresholds, saturate_sampling


@dataclass(frozen=True)
class Measurement:
    allocated_mib: int  # after running out of memory, only how far the step got
    out_of_memory: bool = False


def measure(
    steps: Steps,
    workload: Workload,
    memory: CudaMemory,
    validates: bool = True,
    withhold_mib: int = 0,
    progress: Callable[[str], None] | None = None,
) -> dict[Phase, Measurement]:
    """Each phase's peak, with `withhold_mib` taken. Model, optimizer and RNG end as they began.

    `progress` is told of each stage before it starts, and may raise to end the trial.
    """
    progress = progress or (lambda line: None)
    config, settings = steps.config, steps.settings
    sizes: dict[Phase, int] = {'train': settings.train_batch}
    if validates and settings.val_batch:
        sizes['val'] = settings.val_batch
    batches, found = {}, {}
    with kept_rng(), ranks.alone():
        for phase, size in sizes.items():
            cfg = to_native(config.tree, config.generation)
            facts = data_facts(config, phase, workload, progress)
            progress(f'Finding the worst {PHASE_NAMES[phase]} batch')
            worst = worst_batches(cfg, config.package, config.generation, phase, facts, size)
            batches[phase] = [batch.data for batch in worst]
    try:
        with sandbox(*steps.state()), ranks.alone(), largest_augments(steps.model):
            steps.set_late_clock()
            saturate_sampling(steps.model)
            drop_score_thresholds(steps.model)
            # Validation follows training in the same sandbox, so it meets the optimizer's state.
            for phase in batches:
                peaks = [
                    _peak(steps, phase, data, memory, withhold_mib, progress)
                    for data in batches[phase]
                ]
                found[phase] = max(peaks, key=lambda one: (one.out_of_memory, one.allocated_mib))
    finally:
        gc.collect()
        memory.start_afresh()  # mmcv's logger never resets the peak, so ours would stay in its log
    return found


def _peak(
    steps: Steps,
    phase: Phase,
    data: Any,
    memory: CudaMemory,
    withhold: int,
    progress: Callable[[str], None],
) -> Measurement:
    gc.collect()
    memory.start_afresh()
    withheld, ran_out = None, False
    try:
        withheld = memory.occupy(withhold)
        # The first step makes the optimizer's state, and lets cuDNN try its algorithms.
        _step(steps, phase, data, progress)
        memory.start_afresh()
        _step(steps, phase, data, progress)
    except RuntimeError as error:
        if exhausted(error) != 'gpu':
            raise
        ran_out = True
    _, peak = memory.read()
    return Measurement(round(peak - (0 if withheld is None else withhold)), ran_out)


def _step(steps: Steps, phase: Phase, data: Any, progress: Callable[[str], None]) -> None:
    progress(f'Taking a {PHASE_NAMES[phase]} step')
    if phase == 'train':
        steps.model.train()
        for _ in range(steps.prepare_trial()):
            steps.train(copy.deepcopy(data))
    else:
        steps.model.eval()
        with torch.no_grad():
            steps.validate(copy.deepcopy(data))
