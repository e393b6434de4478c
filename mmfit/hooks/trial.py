"""Take real steps on the worst batches, read the peaks, and leave the run as it was."""

from __future__ import annotations

import copy
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Callable

import torch

from mmfit.config.native import to_native
from mmfit.config.run_length import with_run_length
from mmfit.core.job import PHASE_NAMES, Phase, Workload
from mmfit.data import data_facts
from mmfit.estimation.limits import check_data
from mmfit.hooks import ranks
from mmfit.hooks.deadline import OutOfTime
from mmfit.hooks.faults import exhausted
from mmfit.hooks.leftovers import Leftovers
from mmfit.hooks.memory import CudaMemory
from mmfit.hooks.sandbox import kept_rng, sandbox
from mmfit.runtime import safe_values
from mmfit.runtime.batches import WorstBatch, largest_augments, worst_batches
from mmfit.runtime.steps import Steps
from mmfit.runtime.trained_model import confident_scores, saturate_sampling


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
    cut_short: Callable[[str], None] | None = None,
) -> dict[Phase, Measurement]:
    """Each phase's peak, with `withhold_mib` taken. Model, optimizer and RNG end as they began.

    `progress` is told of the work at hand, and may raise to end the trial. If it raises `OutOfTime`
    once training is measured, that peak is returned and `cut_short` is told of the work instead.
    """
    with Leftovers(steps.model, memory) as leftovers:
        gpus = ranks.world_size()
        trial = _Trial(steps, workload, gpus, memory, leftovers, withhold_mib, progress or _ignore)
        return trial.run(validates, cut_short or _ignore)


def _ignore(work: str) -> None:
    pass


@dataclass(frozen=True)
class _Trial:
    steps: Steps
    workload: Workload
    gpus: int
    memory: CudaMemory
    leftovers: Leftovers
    withhold_mib: int
    progress: Callable[[str], None]

    def _batches(self, phase: Phase, size: int) -> list[WorstBatch]:
        config = self.steps.config
        with kept_rng(), ranks.alone():
            cfg = to_native(config.tree, config.generation)
            facts = data_facts(config, phase, self.workload, self.progress)
            facts = with_run_length(facts, config, self.gpus) if phase == 'train' else facts
            check_data(facts, phase)
            self.progress(f'Finding the worst {PHASE_NAMES[phase]} batch')
            found = worst_batches(
                cfg, config.package, config.generation, phase, facts, size, self.progress
            )
        # Running out on a batch that training may never make would prove nothing.
        return [batch for batch in found if not batch.may_overstate]

    def run(self, validates: bool, cut_short: Callable[[str], None]) -> dict[Phase, Measurement]:
        settings = self.steps.settings
        training = self._batches('train', settings.train_batch)
        model = self.steps.model
        with ExitStack() as undo:
            undo.enter_context(sandbox(*self.steps.state()))
            undo.enter_context(ranks.alone())
            undo.enter_context(largest_augments(model))
            undo.enter_context(safe_values.clamped_probabilities())
            if safe_values.awaits_init_weights(model):
                safe_values.fill_weights(model)
            self.steps.set_late_clock()
            saturate_sampling(model)
            ballast: list[Any] = []
            peaks: dict[Phase, Measurement] = {'train': self._highest('train', training, ballast)}
            # Validation follows training in the same sandbox, so it meets the optimizer's state.
            if validates and settings.val_batch:
                try:
                    validation = self._batches('val', settings.val_batch)
                    peaks['val'] = self._highest('val', validation, ballast)
                except OutOfTime as work:
                    cut_short(str(work))
            return peaks

    def _highest(self, phase: Phase, batches: list[WorstBatch], ballast: list[Any]) -> Measurement:
        peaks = []
        for batch in batches:
            try:
                peaks.append(self._peak(phase, batch.data, ballast))
            except Exception:
                if batch.if_refused is None:  # otherwise real samples have been measured
                    raise
            if peaks[-1].out_of_memory:
                # The optimizer's state may be half made, and a broken-off step's gradients would
                # count against validation.
                for parameter in self.steps.model.parameters():
                    parameter.grad = None
                return peaks[-1]
        return max(peaks, key=lambda peak: peak.allocated_mib)

    def _peak(self, phase: Phase, data: Any, ballast: list[Any]) -> Measurement:
        self.leftovers.collect()
        self.memory.start_afresh()
        ran_out = False
        try:
            if not ballast:  # once: after a step, the free memory is no longer in one piece
                ballast.append(self.memory.occupy(self.withhold_mib))
            # The first step makes the optimizer's state, and lets cuDNN try its algorithms.
            self._step(phase, data)
            self.memory.start_afresh()
            self._step(phase, data)
        except RuntimeError as error:
            if exhausted(error, in_trial_on=self.memory) != 'gpu':
                raise
            ran_out = True
        _, peak = self.memory.read()
        return Measurement(round(peak - (self.withhold_mib if ballast else 0)), ran_out)

    def _step(self, phase: Phase, data: Any) -> None:
        self.progress(f'Taking a {PHASE_NAMES[phase]} step')
        steps = self.steps
        if phase == 'train':
            steps.model.train()
            for _ in range(steps.prepare_trial()):
                steps.train(copy.deepcopy(data))
            safe_values.zero_nans(steps.model)
        else:
            steps.model.eval()
            with torch.no_grad(), confident_scores(steps.config.tree):
                steps.validate(copy.deepcopy(data))
