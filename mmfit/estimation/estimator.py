"""Ask the worker for traces and turn them into estimates for one target."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Callable

from mmfit.config import dialect_for
from mmfit.config.lint import lint
from mmfit.config.run_length import mixed_last_batch, with_run_length
from mmfit.config.step_keys import step_settings, unfollowed_keys
from mmfit.core.cache_folder import cache_dir
from mmfit.core.errors import ModelError
from mmfit.core.job import PHASE_NAMES, DataFacts, LoadedConfig, Phase, Target, Workload
from mmfit.core.results import Estimate, HostEstimate, PhaseEstimate
from mmfit.core.tree import lookup
from mmfit.data import data_facts
from mmfit.estimation.bf16 import bf16_fault, bf16_warnings, least_capability
from mmfit.estimation.card_records import with_measured_context
from mmfit.estimation.context import capability_of, least_outside_allocator
from mmfit.estimation.doubts import with_doubts
from mmfit.estimation.host_ram import estimate_host
from mmfit.estimation.least import (
    PER_BATCH,
    SMALL_SIDES,
    kind_data,
    least_tensor_mib,
    meets_its_worst,
)
from mmfit.estimation.limits import check_batch, check_data
from mmfit.estimation.overheads import describe_margin
from mmfit.estimation.phase import distinct, estimate_phase, left_by, worst_of
from mmfit.estimation.schedule import Schedule, training_schedule, validation_schedule
from mmfit.estimation.trace import Trace
from mmfit.estimation.trace_cache import TraceCache, trace_key
from mmfit.packages import package_of
from mmfit.stacks import Worker, Workers

_NEAR = 0.9  # of the worst batch: a second mild one could not raise the bound by much


class Estimator:
    """Every answer is remembered, so asking again for an equal config is free."""

    def __init__(
        self,
        workers: Workers,
        target: Target,
        workload: Workload | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self.workers = workers
        self.target = target
        self.workload = workload or Workload()
        self.traces_made = 0
        self.progress = progress or (lambda line: None)
        self._capability = capability_of(target)
        self._disk = TraceCache(cache_dir() / 'traces')
        self._latest: tuple[LoadedConfig, Worker] | None = None
        self._facts: dict[str, DataFacts] = {}
        self._traces: dict[str, list[Trace]] = {}
        self._phases: dict[tuple[str, str, bool], PhaseEstimate] = {}

    def estimate(self, config: LoadedConfig, break_even: bool = True) -> Estimate:
        """Without `break_even`, a few traces are spared where the data is not known."""
        settings, target = dialect_for(config).settings(), self.target_of(config)
        names: tuple[Phase, ...] = ('train',) if settings.val_batch is None else ('train', 'val')
        for name in names:  # before training is traced in vain
            check_data(self.data(config, name), name)
        phases = {
            name: replace(self.phase(config, name), least_mib=self.least(config, name))
            for name in names
        }
        host = self.host(config)
        estimate = Estimate(
            config=str(config.path or '<config>'),
            package=config.package,
            generation=config.generation,
            target=target,
            train=phases['train'],
            val=phases.get('val'),
            host=host,
            assumptions=_unique(
                *self._assumptions(config),
                *(line for phase in phases.values() for line in phase.assumptions),
                *host.assumptions,
            ),
            warnings=_unique(
                *config.warnings,
                *lint(config),
                *bf16_warnings(settings, target),
                *map(str, distinct(it for phase in phases.values() for it in phase.unfollowed)),
                *(line for phase in phases.values() for line in phase.warnings),
            ),
            unsupported=bf16_fault(settings, target),
            least_capability=least_capability(settings),
        )
        return with_doubts(estimate, self, config, break_even)

    def train(self, config: LoadedConfig) -> PhaseEstimate:
        return self.phase(config, 'train')

    def val(self, config: LoadedConfig) -> PhaseEstimate | None:
        validates = dialect_for(config).settings().val_batch is not None
        return self.phase(config, 'val') if validates else None

    def phase(
        self, config: LoadedConfig, phase: Phase, workload: Workload | None = None
    ) -> PhaseEstimate:
        """Without its `least_mib`, which can take a trace. A `workload` replaces the user's."""
        key, traces = self._trace(config, phase, self.data(config, phase, workload))
        varying = _sizes_vary(config, traces)
        whole_key = (key, self._trace(config, 'train')[0] if phase == 'val' else '', varying)
        if whole_key not in self._phases:
            target = self.target_of(config)
            distributed = dialect_for(config).is_distributed(target.gpus)

            usual: list[PhaseEstimate] = []
            last: list[PhaseEstimate] = []
            for trace in traces:
                schedule = self._schedule(config, phase, trace)
                step = estimate_phase(trace, schedule, target, distributed, varying)
                (last if trace.is_last else usual).append(step)
            self._phases[whole_key] = worst_of(usual, last)
        step = self._phases[whole_key]
        more = unfollowed_keys(config) if phase == 'train' else left_by(self.train(config))
        return replace(step, unfollowed=(*more, *step.unfollowed))

    def least(self, config: LoadedConfig, phase: Phase, lucky: bool = True) -> int:
        """The card below which it fails: with kind data, or unless `lucky` on its worst batch."""
        facts, settings = self.data(config, phase), dialect_for(config).settings()
        traces = [trace for trace in self.traces(config, phase) if not trace.is_last]
        unfollowed = (*self.train(config).unfollowed, *self.phase(config, phase).unfollowed)
        spared = {category for each in unfollowed for category in each.may_spare}

        def most(some: list[Trace], spared: set[str]) -> int:
            return max(least_tensor_mib(self._schedule(config, phase, it), spared) for it in some)

        def mild(crowded: bool) -> int:
            for side in SMALL_SIDES:
                with suppress(ModelError):
                    kind = kind_data(facts, side, crowded)
                    return most(self._trace(config, phase, kind, lucky=True)[1], spared)
            return most(traces, {*spared, *PER_BATCH})  # only the model is certain

        tensors = worst = most(traces, spared)
        if lucky and not meets_its_worst(phase, settings.val_batch or 1, facts, traces):
            tensors = mild(crowded=False)
            counts = phase == 'train' and package_of(config).task.counts_objects
            if counts and facts.objects_basis != 'assumed' and tensors < _NEAR * worst:
                tensors = max(tensors, mild(crowded=True))
            tensors = min(tensors, worst)
        target = self.target_of(config)
        distributed = dialect_for(config).is_distributed(target.gpus)
        return tensors + least_outside_allocator(target, distributed)

    def traces(self, config: LoadedConfig, phase: Phase) -> list[Trace]:
        return self._trace(config, phase)[1]

    def host(self, config: LoadedConfig) -> HostEstimate:
        settings = dialect_for(config).settings()
        validates = settings.val_batch is not None
        train = self._trace(config, 'train')[1]
        val = self._trace(config, 'val')[1] if validates else []
        return estimate_host(
            config,
            settings,
            self.target_of(config),
            self.data(config, 'train'),
            self.data(config, 'val') if validates else None,
            max(trace.sample_bytes for trace in train),
            max((trace.sample_bytes for trace in val), default=0),
            train[0].parameter_bytes,
            self.worker(config).layout.modules,
        )

    def data(
        self, config: LoadedConfig, phase: Phase, workload: Workload | None = None
    ) -> DataFacts:
        workload = workload or self.workload
        dataset = lookup(config.tree, *dialect_for(config).dataset_root(phase))
        key = repr((config.package, config.path, phase, dataset, workload))
        if key not in self._facts:
            self._facts[key] = data_facts(config, phase, workload, self.progress)
        facts = self._facts[key]
        counts = phase == 'train' and package_of(config).task.counts_objects
        return with_run_length(facts, config, self.target.gpus) if counts else facts

    def worker(self, config: LoadedConfig) -> Worker:
        if self._latest is None or self._latest[0] is not config:  # one estimate asks many times
            self._latest = config, self.workers.for_config(config, self.workload.imports)
        return self._latest[1]

    def target_of(self, config: LoadedConfig) -> Target:
        """The target, with the torch that trains this config and what was measured for the two."""
        target = self.target
        if target.torch is None:
            worker = self.worker(config)
            target = replace(target, torch=worker.training_torch, cuda=worker.training_cuda)
        return with_measured_context(target)

    def _torch(self, config: LoadedConfig) -> tuple[int, int]:
        return self.target.torch or self.worker(config).training_torch

    def _trace(
        self,
        config: LoadedConfig,
        phase: Phase,
        facts: DataFacts | None = None,
        lucky: bool = False,
    ) -> tuple[str, list[Trace]]:
        facts = facts or self.data(config, phase)
        ends_epochs = phase == 'train' and not lucky
        worker = self.worker(config)
        question = {
            'config': replace(config, tree=dialect_for(config).step_tree(phase)).for_worker,
            'imports': list(self.workload.imports),
            'phase': phase,
            'facts': asdict(facts),
            'settings': asdict(step_settings(dialect_for(config).settings(), phase)),
            'torch_version': self._torch(config),
            'capability': self._capability,
            'distributed': phase == 'train'
            and dialect_for(config).is_distributed(self.target.gpus),
            'last_batch': mixed_last_batch(facts, config, self.target.gpus) if ends_epochs else 0,
            'lucky': lucky,
        }
        key = trace_key(worker.fingerprint, question)
        if key not in self._traces:
            self._check_limits(config, phase, facts)
            answer = self._disk.read(key, worker.would_read)
            if answer is None:
                self.progress(f'Tracing a {"mild " * lucky}{PHASE_NAMES[phase]} step')
                answer, inputs = worker.ask_with_inputs('trace', **question)
                self.traces_made += 1
                self._disk.write(key, answer, inputs)
            self._traces[key] = [Trace.from_answer(trace) for trace in answer]
        return key, self._traces[key]

    def _schedule(self, config: LoadedConfig, phase: Phase, trace: Trace) -> Schedule:
        platform = (self._capability, self._torch(config))
        if phase == 'train':
            return training_schedule(trace, *platform)
        return validation_schedule(self.traces(config, 'train')[0], trace, *platform)

    def _check_limits(self, config: LoadedConfig, phase: Phase, facts: DataFacts) -> None:
        def allocated_mib(smaller: LoadedConfig) -> int:
            step = self.train(smaller) if phase == 'train' else self.val(smaller)
            return step.allocated_mib if step else 0

        check_data(facts, phase)
        check_batch(config, phase, self.target.card, allocated_mib)

    def _assumptions(self, config: LoadedConfig) -> list[str]:
        major, minor = self._torch(config)
        gpus = self.target.gpus
        ddp = 'under DDP' if dialect_for(config).is_distributed(gpus) else 'without DDP'
        lines = [
            f'Training runs on torch {major}.{minor} and '
            + (f'one GPU {ddp}' if gpus == 1 else f'{gpus} GPUs {ddp}')
            + ', with no other process on the card.',
            f'The model code is {self.worker(config).model_code}.',
            self.data(config, 'train').source,
        ]
        settings = dialect_for(config).settings()
        if settings.val_batch is not None:
            lines.append(self.data(config, 'val').source)
        varying = _sizes_vary(config, self._trace(config, 'train')[1])
        lines.append(f'The safety margin for training is {describe_margin(varying)}.')
        if not (self.target.card and self.target.card.capability):
            lines.append('Workspaces and the CUDA context are those of an Ampere card; see --gpu.')
        target = self.target_of(config)
        if target.context_mib:
            lines.append(
                f'The CUDA context, {target.context_mib} MiB, is what `mmfit measure` found for '
                'this card and torch.'
            )
        elif target.torch == (1, 13) and target.cuda is None:
            lines.append(
                'Torch is built for CUDA 11.7. For an older build, whose context is larger, pass '
                '--torch 1.13+cu116.'
            )
        if settings.cudnn_benchmark:
            lines.append("cudnn_benchmark's passing spike is left out: it takes only free memory.")
        return lines


def _sizes_vary(config: LoadedConfig, traces: list[Trace]) -> bool:
    """Results at each file's own size leave uneven segments behind, for training too."""
    validates = dialect_for(config).settings().val_batch is not None
    enlarges = validates and package_of(config).task.enlarges_results
    return enlarges or any(trace.varying for trace in traces)


def _unique(*lines: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(lines))
