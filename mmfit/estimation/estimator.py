"""Ask the worker for traces and turn them into estimates for one target."""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import partial
from typing import Callable

from mmfit.config import dialect_for
from mmfit.config.lint import lint
from mmfit.config.step_keys import step_settings, unmodelled_features, unmodelled_keys
from mmfit.core.cache_folder import cache_dir
from mmfit.core.job import PHASE_NAMES, DataFacts, LoadedConfig, Phase, Target, Workload
from mmfit.core.results import Estimate, HostEstimate, PhaseEstimate
from mmfit.core.tree import lookup
from mmfit.data import data_facts
from mmfit.estimation.card_records import with_measured_context
from mmfit.estimation.context import capability_of
from mmfit.estimation.host_ram import estimate_host
from mmfit.estimation.limits import check_batch, check_data
from mmfit.estimation.overheads import describe_margin
from mmfit.estimation.phase import estimate_phase
from mmfit.estimation.schedule import Schedule, training_schedule, validation_schedule
from mmfit.estimation.trace import Trace
from mmfit.estimation.trace_cache import TraceCache, trace_key
from mmfit.packages import package_of
from mmfit.stacks import Worker, Workers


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
        self._phases: dict[tuple[str, ...], PhaseEstimate] = {}

    def estimate(self, config: LoadedConfig) -> Estimate:
        if dialect_for(config).settings().val_batch is not None:
            check_data(self.data(config, 'val'), 'val')  # before training is traced in vain
        train, val, host = self.train(config), self.val(config), self.host(config)
        phases = [train, val] if val else [train]
        return Estimate(
            config=str(config.path or '<config>'),
            package=config.package,
            generation=config.generation,
            target=self.target_of(config),
            train=train,
            val=val,
            host=host,
            assumptions=_unique(
                *self._assumptions(config),
                *(line for phase in phases for line in phase.assumptions),
                *host.assumptions,
            ),
            warnings=_unique(
                *config.warnings,
                *lint(config),
                *unmodelled_features(config),
                *unmodelled_keys(config),
                *(line for phase in phases for line in phase.warnings),
            ),
        )

    def train(self, config: LoadedConfig) -> PhaseEstimate:
        key, traces = self._trace(config, 'train')
        return self._worst((key,), config, traces, training_schedule)

    def val(self, config: LoadedConfig) -> PhaseEstimate | None:
        if dialect_for(config).settings().val_batch is None:
            return None
        train_key, (training, *_) = self._trace(config, 'train')
        key, traces = self._trace(config, 'val')
        schedule = partial(validation_schedule, training)
        return self._worst((key, train_key), config, traces, schedule)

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
        )

    def data(self, config: LoadedConfig, phase: Phase) -> DataFacts:
        dataset = lookup(config.tree, *dialect_for(config).dataset_root(phase))
        key = repr((config.package, config.path, phase, dataset))
        if key not in self._facts:
            self._facts[key] = data_facts(config, phase, self.workload, self.progress)
        return self._facts[key]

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

    def _trace(self, config: LoadedConfig, phase: Phase) -> tuple[str, list[Trace]]:
        worker = self.worker(config)
        question = {
            'config': replace(config, tree=dialect_for(config).step_tree(phase)).for_worker,
            'imports': list(self.workload.imports),
            'phase': phase,
            'facts': asdict(self.data(config, phase)),
            'settings': asdict(step_settings(dialect_for(config).settings(), phase)),
            'torch_version': self._torch(config),
            'capability': self._capability,
            'distributed': phase == 'train'
            and dialect_for(config).is_distributed(self.target.gpus),
        }
        key = trace_key(worker.fingerprint, question)
        if key not in self._traces:
            answer = self._disk.read(key, worker.would_read)
            if answer is None:
                self._check_limits(config, phase)
                self.progress(f'Tracing a {PHASE_NAMES[phase]} step')
                answer, inputs = worker.ask_with_inputs('trace', **question)
                self.traces_made += 1
                self._disk.write(key, answer, inputs)
            self._traces[key] = [Trace.from_answer(trace) for trace in answer]
        return key, self._traces[key]

    def _check_limits(self, config: LoadedConfig, phase: Phase) -> None:
        def allocated_mib(smaller: LoadedConfig) -> int:
            step = self.train(smaller) if phase == 'train' else self.val(smaller)
            return step.allocated_mib if step else 0

        check_data(self.data(config, phase), phase)
        check_batch(config, phase, self.target.card, allocated_mib)

    def _worst(
        self,
        key: tuple[str, ...],
        config: LoadedConfig,
        traces: list[Trace],
        schedule: Callable[..., Schedule],
    ) -> PhaseEstimate:
        varying = _sizes_vary(config, traces)
        key = (*key, str(varying))
        if key not in self._phases:
            platform = (self._capability, self._torch(config))
            target = self.target_of(config)
            distributed = dialect_for(config).is_distributed(target.gpus)
            estimates = [
                estimate_phase(trace, schedule(trace, *platform), target, distributed, varying)
                for trace in traces
            ]
            self._phases[key] = max(estimates, key=lambda estimate: estimate.required_mib)
        return self._phases[key]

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
